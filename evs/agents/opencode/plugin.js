// Written by `evs install opencode`, and removed by `evs uninstall opencode`.
// It passes OpenCode's hooks to one evs process, which makes every decision.
import { spawn } from "node:child_process"
import { existsSync } from "node:fs"
import { createInterface } from "node:readline"
import { isMainThread } from "node:worker_threads"

const SETTINGS = null
const ANSWER_WAIT_MS = Number(process.env.EVS_WAIT_S) * 1000 || 10_000
const HOOKS_WAIT_MS = 30_000
const STARTS_MAX = 4
const LATEST_MESSAGES = 8
const COMPACTED =
  "This session was compacted. If that was inside a frame, the model lacks what came before the " +
  "frame until evs is back. evs tries again at your next prompt, or when you restart OpenCode."

// One JSON line out, one back. After a failure, nothing is asked until `retry`.
class Sidecar {
  queue = Promise.resolve()
  starts = 0

  constructor(exportSession, onFailure) {
    this.exportSession = exportSession
    this.onFailure = onFailure
  }

  start() {
    if (this.child || this.down) return
    this.starts += 1
    const [program, ...words] = SETTINGS.command
    const env = { ...process.env, ...SETTINGS.env }
    const child = (this.child = spawn(program, words, { env, windowsHide: true }))
    const fail = (reason) => this.child === child && this.fail(reason)
    let said = ""
    child.stderr.on("data", (text) => (said = (said + text).slice(-500)))
    child.stdin.on("error", () => {})
    child.on("error", (error) => fail(error.message))
    child.on("close", (code, signal) =>
      fail(`its process ended with ${signal ?? code}. ${said.trim().split("\n").at(-1)}`),
    )
    createInterface({ input: child.stdout }).on("line", (line) => {
      if (this.child === child) this.receive?.(line)
    })
  }

  // `build` runs in its turn, so that what it reads from OpenCode reaches evs in order.
  ask(build, extraMs = 0) {
    const given = {}
    const run = async () => {
      if (this.down) return
      this.start()
      const line = await new Promise((resolve, reject) => {
        const ms = ANSWER_WAIT_MS + extraMs
        const timer = setTimeout(() => reject(Error(`no answer in ${ms / 1000} s`)), ms)
        this.receive = (line) => (clearTimeout(timer), resolve(line))
        const send = (asked) => this.child?.stdin.write(JSON.stringify({ ...asked, given }) + "\n")
        build().then(send).catch(reject)
      })
      const answer = line && JSON.parse(line)
      if (answer?.error) throw Error(answer.error)
      if (!answer?.needs) return answer
      for (const id of answer.needs) given[id] = await this.exportSession(id)
      return run()
    }
    return (this.queue = this.queue.then(run).catch((error) => this.fail(error.message)))
  }

  fail(reason) {
    const child = this.child
    this.child = undefined
    this.down = true
    child?.kill("SIGKILL")
    this.receive?.()
    this.onFailure(reason)
  }

  retry() {
    this.down &&= this.starts >= STARTS_MAX
    this.start()
  }

  async close() {
    await this.queue
    this.down = true
    this.child?.stdin.end()
    this.child = undefined
  }
}

export const Evs = async ({ client, directory }) => {
  const warned = new Set()
  const warnOnce = (topic, message) => {
    if (warned.has(topic)) return
    warned.add(topic)
    // The terminal UI runs plugins in a worker, whose output would spoil the screen.
    if (isMainThread) console.error(`Warning: ${message}`)
    client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {})
  }
  const warn = (reason) => {
    const cause = reason.trim().replace(/\.$/, "")
    warnOnce("evs", `evs is not working (${cause}). OpenCode goes on without it. Run \`evs doctor\`.`)
  }
  if (!existsSync(SETTINGS.command[0])) {
    return { "chat.message": async () => warn(`${SETTINGS.command[0]} is missing`) }
  }

  // Of the user's copy of this file and a project's, the one that loads last is in charge.
  const inCharge = (globalThis[Symbol.for("evs")] ??= new Map())
  const sessions = new Map()
  const summarising = new Set()
  const exportSession = (id) =>
    Promise.all([call("get", id), call("messages", id)]).then(
      ([info, messages]) => ({ info, messages }),
      () => null,
    )
  const evs = new Sidecar(exportSession, (reason) => {
    for (const session of sessions.values()) session.recorded = false
    warn(reason)
  })
  inCharge.set(directory, evs)

  const about = (id) => sessions.get(id) ?? sessions.set(id, { systems: [] }).get(id)
  const call = async (name, id, more) => {
    const path = id && { id }
    return (await client.session[name]({ path, throwOnError: true, ...more })).data
  }
  const ancestry = async (id) => {
    const info = (about(id).info ??= await call("get", id))
    return [...(info.parentID ? await ancestry(info.parentID) : []), info]
  }
  const ask = (op, id, fields, extraMs) =>
    evs.ask(async () => ({ op, sessions: await ancestry(id), ...(await fields()) }), extraMs)
  // The first time, evs gets the whole history: it may have missed any part of it.
  const record = (id) => {
    const whole = !about(id).recorded
    about(id).recorded = !evs.down
    const query = whole ? {} : { limit: LATEST_MESSAGES }
    const fields = async () => ({ whole, messages: await call("messages", id, { query }) })
    return ask("record", id, fields, whole ? ANSWER_WAIT_MS : 0)
  }

  const runAsSession = async (args, { sessionID, callID, agent, abort, metadata }) => {
    const { permission } = await call("get", sessionID)
    const title = String(args.title ?? "Subtask")
    const { id } = await call("create", null, { body: { parentID: sessionID, title, permission } })
    metadata({ title, metadata: { sessionId: id } })
    await ask("push", sessionID, () => ({ child: id, call: callID, args }))
    abort.addEventListener("abort", () => call("abort", id).catch(() => {}))
    abort.throwIfAborted()
    const { variant, ...model } = about(sessionID).model
    const text = [title, args.criteria, args.brief].filter(Boolean).join("\n\n")
    const body = { agent, model, variant, parts: [{ type: "text", text }] }
    const { info, parts } = await call("prompt", id, { body })
    await record(id)
    if (info.error) throw Error(info.error.data?.message ?? info.error.name)
    const output = parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n")
    return { title, output, metadata: { sessionId: id } }
  }
  const execute = (name, { receipt, session }) => async (args, context) => {
    if (session) return runAsSession(args, context)
    // A step is taken when evs next sees the messages, so the rest of its batch comes first.
    if (receipt) return { title: String(args.title ?? ""), output: receipt, metadata: { evs: true } }
    const answer = await ask("read", context.sessionID, () => ({ tool: name, args }))
    return answer?.text ?? "Error: This tool is not available now. Go on without it."
  }

  const hooks = {
    event: ({ event: { type, properties } }) => {
      if (type === "session.created") {
        Object.assign(about(properties.info.id), { info: properties.info, recorded: !evs.down })
        evs.start()
      }
      if (type === "session.updated" && sessions.has(properties.info.id)) {
        about(properties.info.id).info = properties.info
      }
      if (type === "session.idle" && sessions.has(properties.sessionID)) record(properties.sessionID)
    },
    "chat.message": ({ sessionID }) => {
      if (!about(sessionID).info?.parentID) evs.retry()
      if (!about(sessionID).recorded) record(sessionID)
    },
    "experimental.chat.messages.transform": async (_, { messages }) => {
      const id = messages[0]?.info.sessionID ?? [...summarising][0]
      if (!id) return
      const op = summarising.delete(id) ? "summarise" : "request"
      if (!about(id).recorded) record(id)
      const answer = await ask(op, id, () => ({ messages }))
      if (!answer && messages.some(({ info }) => info.summary === true)) warnOnce(id, COMPACTED)
      if (!answer?.messages) return
      about(id).served = true
      const chosen = answer.messages.map((one) => (typeof one === "number" ? messages[one] : one))
      // OpenCode keeps using this very array.
      messages.splice(0, messages.length, ...chosen)
    },
    "experimental.chat.system.transform": ({ sessionID }, { system }) => {
      if (sessionID) about(sessionID).systems.push(system)
    },
    "chat.params": ({ sessionID, agent, model, message }) => {
      const session = about(sessionID)
      const system = session.systems.shift() ?? []
      if (agent === "title" || agent === "compaction") return
      session.model = message.model
      if (session.served) {
        ask("sent", sessionID, () => ({ system, window: model.limit?.context }))
      } else {
        const hidden = Object.keys(SETTINGS.tools).map((name) => [name, false])
        message.tools = { ...message.tools, ...Object.fromEntries(hidden) }
      }
    },
    "experimental.session.compacting": async ({ sessionID }, { context }) => {
      summarising.add(sessionID)
      record(sessionID)
      const answer = await ask("compacting", sessionID, () => ({}), HOOKS_WAIT_MS)
      context.push(...(answer?.context ?? []))
    },
    // Without this, OpenCode makes every argument a required one.
    "tool.definition": ({ toolID }, definition) => {
      if (Object.hasOwn(SETTINGS.tools, toolID)) definition.jsonSchema = SETTINGS.tools[toolID].schema
    },
  }
  // A hook that throws would end the turn.
  const guarded = (hook) => async (input, output) => {
    try {
      if (inCharge.get(directory) === evs) await hook(input, output)
    } catch (error) {
      evs.fail(error.message)
    }
  }
  const mapped = (object, change) =>
    Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]))
  return {
    ...mapped(hooks, guarded),
    tool: mapped(SETTINGS.tools, (tool, name) => ({
      description: tool.description,
      args: tool.schema.properties,
      execute: execute(name, tool),
    })),
    dispose: () => evs.close(),
  }
}
