// Takes popped frames out of Claude Code's context, by answering a compaction without a model.
// evs decides what stays. If it gives no answer, the conversation is left as it is.

const POP = "mcp__plugin_evs_evs__frame_pop"
const FOLD = "evs: remove popped frames"

let last = {}

// The numbers of the messages that stay and the texts to add, or nothing.
async function plan($, messages, needed) {
  const { transcriptPath } = await $.session.info()
  const stdin = JSON.stringify({
    session_id: await $.session.id(),
    transcript_path: transcriptPath,
    cwd: await $.session.root(),
    needed,
    messages: messages.map((message) => ({
      role: message.role,
      text: message.text,
      calls: message.toolUses.map((use) => use.tool_use_id),
      answers: (message.toolResults ?? []).map((result) => result.tool_use_id),
    })),
  })
  if (stdin === last.stdin) return last.items
  const run = ["sh", `${$.plugin.root}/run.sh`, "fold"]
  const { stdout, stderr } = await $.process.run(run, { stdin })
  if (stderr) $.ui.log(stderr.trim())
  last = { stdin, items: stdout ? JSON.parse(stdout) : undefined }
  return last.items
}

// The command leaves rows in the conversation, so it is run only if evs has something to remove.
async function fold($) {
  await $.clock.sleep(200)
  if (await plan($, await $.session.messages(), false)) {
    await $.command.run({ command: "compact", args: FOLD })
  }
}

export const register = (on) => {
  let popped = false

  on("tool.call", { tool: POP }, ($, e, next) => {
    popped ||= !e.agentId
    return next(e)
  })

  // A request's messages cannot be changed, so a pop takes effect when its turn is over.
  on("turn.complete", async ($, e, next) => {
    const result = await next(e)
    if (popped && !e.agentId) {
      popped = false
      $.session.waitUntil(fold($))
    }
    return result
  })

  on("session.compact", async ($, e, next) => {
    const asked = e.instructions === FOLD
    const hasPop = (message) => message.toolUses.some((use) => use.tool === POP)
    const needed = e.trigger === "auto" && !e.agentId && e.messages.some(hasPop)
    if (!asked && !needed) return next(e)
    const items = await plan($, e.messages, needed).catch(() => undefined)
    if (!items) return asked ? { skip: "evs removed nothing." } : next(e)
    popped = false
    const message = (item) =>
      typeof item === "number" ? e.messages[item] : { role: "user", text: item, toolUses: [] }
    return { messages: items.map(message) }
  })
}
