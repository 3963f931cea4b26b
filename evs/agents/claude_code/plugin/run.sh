# Runs evs for Claude Code: `run.sh STEP`, with the hook's JSON on standard input.
# Whatever becomes of evs, this never exits with 2, which would block the agent, passes on only
# the output of a step that succeeded, and warns once in a session.

. "$(dirname "$0")/installed.sh"
step=$1
if [ "$step" = mcp ]; then
    exec "$python" -P -m evs mcp
fi

umask 077
# A shell reads slowly, and only a fold is given the conversation.
if [ "$step" = fold ]; then limit_mib=256; else limit_mib=16; fi
input=$(head -c $((limit_mib * 1048576 + 1)))
# The shell's time to find a pattern grows with the square of the text before it.
session=$(printf %.4096s "$input")
session=${session#*\"session_id\"}
session=${session#*\"}
session=${session%%\"*}
case $session in '' | *[!A-Za-z0-9_-]*) session=unknown ;; esac
state=${EVS_HOOK_STATE:-$data}/$session

warn() {
    printf 'evs failed, and Claude Code goes on without it: %s Run `evs doctor`.\n' "$1" >&2
    exit 1
}

[ ${#input} -gt $((limit_mib * 1048576)) ] && warn "its input is over the limit of $limit_mib MiB."
[ -d "${state%/*}" ] || mkdir -p "${state%/*}" 2>/dev/null
if [ ! -w "${state%/*}" ]; then
    case $step$input in start*'"startup"'*) warn "it cannot write to ${state%/*}." ;; esac
    exit 0
fi

attempt() {
    output=$(printf %s "$input" | $1 "$python" -P -m evs.agents.claude_code.hook "$step" "$state" \
        2>"$state.$$") && { rm -f "$state.$$"; return 0; }
    cause=$(tail -n 1 "$state.$$" | cut -c 1-300)
    rm -f "$state.$$"
    command -v "$python" >/dev/null || cause="$python is gone"
    cause=${cause:-it was stopped}
    printf '%s.\n' "${cause%.}" >"$state.failed"
    return 1
}

if [ -e "$state.folded" ] && [ "$step" != import ]; then
    rm -f "$state.folded"
    # A fold has given everything back itself, and counts as a compaction.
    case $step$input in start*'"compact"'*) exit 0 ;; esac
fi

import_in_background() {
    (step=import && attempt nice) </dev/null >/dev/null 2>&1 &
}

case $step in
    import)
        [ -e "$state.compacting" ] && rm -f "$state.compacting"
        import_in_background
        ;;
    summarised)
        # Any helper of Claude Code's may have stopped. Only the summariser's words are of use.
        [ -e "$state.compacting" ] && printf '%s\n' "$input" >>"$state.compacting"
        exit 0
        ;;
    *)
        attempt 2>/dev/null
        status=$?
        # A turn can outlast many compactions, and the next one reads whatever the store lacks.
        [ "$step" = compact ] && import_in_background
        [ $status = 0 ] && printf %s "$output" && exit 0
        ;;
esac

if [ -e "$state.failed" ] && (set -C && echo >"$state.warned") 2>/dev/null; then
    warn "$(cat "$state.failed")"
fi
exit 0
