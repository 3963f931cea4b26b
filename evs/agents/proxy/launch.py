"""Running a command behind the proxy, in this terminal, until it ends."""

import asyncio
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from evs.agents.proxy.agents import point_at_proxy
from evs.agents.proxy.invocation import Invocation
from evs.agents.proxy.server import Mode, Proxy, Report
from evs.errors import LaunchRefused

PATIENCE_S = 10.0
"""How long the end of a run may take before the user is told why."""


def run_command(
    command: Sequence[str], mode: Mode, notify: Callable[[str], None], *, strict: bool = False
) -> tuple[int, Report]:
    """Run a command with its model calls going to a mode, and close the mode.

    Args:
        command: The program and its arguments.
        mode: What answers its requests.
        notify: Told, before the command starts, what the proxy changes for it.
        strict: Do not start a command that is known to bypass the proxy.

    Returns:
        The exit status, as a shell gives it, and what to tell the user.

    Raises:
        LaunchRefused: The command's settings do not say where its requests should go.
    """
    try:
        with TemporaryDirectory(prefix="evs-run-") as scratch:
            invocation = Invocation(list(command), dict(os.environ), Path.cwd(), Path(scratch))
            proxy = Proxy(mode, invocation.upstream_environ)
            point_at_proxy(invocation, proxy)
            for reason in invocation.bypasses:
                problem = f"{reason}, so the model calls bypass evs"
                if strict:
                    raise LaunchRefused(f"{problem}. The command was not started.")
                invocation.notices.append(f"{problem}.")
            status, failure = asyncio.run(_run(invocation, proxy, notify))
    finally:
        report = _close(mode, notify)
    if failure:
        return status, Report(warnings=[failure], failed=True)
    for problem, number in proxy.problems.items():
        report.warnings.append(f"{problem}, for {number:,} request{'s' * (number != 1)}.")
    return status or int(report.failed), report


def _close(mode: Mode, notify: Callable[[str], None]) -> Report:
    notice = (
        "Still writing the last calls: the store is slow or locked. "
        "If it stays locked, they go to a file. Ctrl+C gives them up."
    )
    timer = threading.Timer(PATIENCE_S, notify, [notice])
    timer.start()
    try:
        return mode.close()
    except KeyboardInterrupt:
        return Report(warnings=["Interrupted: the last calls were not recorded."], failed=True)
    finally:
        timer.cancel()


async def _run(
    invocation: Invocation, proxy: Proxy, notify: Callable[[str], None]
) -> tuple[int, str]:
    async with proxy.serving():
        for notice in invocation.notices:
            notify(notice)
        name, *arguments = invocation.command
        # Only a shell tries PATHEXT on Windows, where npm installs `claude` as `claude.cmd`.
        program = shutil.which(name, path=invocation.environ.get("PATH")) or name
        try:
            # The descriptors that the shell gave evs are the command's. Python's own close anyway.
            process = await asyncio.create_subprocess_exec(
                program, *arguments, env=invocation.environ, close_fds=False
            )
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            return status, f"Cannot run {name}: {error.strerror}."
        _forward_signals(process)
        status = await process.wait()
    return (128 - status if status < 0 else status), ""


if sys.platform == "win32":

    def _forward_signals(process: asyncio.subprocess.Process) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)  # the console tells the command itself

else:

    def _forward_signals(process: asyncio.subprocess.Process) -> None:
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, _forward, process, number)

    def _forward(process: asyncio.subprocess.Process, number: int) -> None:
        # A terminal signals the command itself, and agents take a second Ctrl+C for "quit".
        if number in (signal.SIGINT, signal.SIGQUIT) and _is_in_foreground():
            return
        with suppress(ProcessLookupError):
            process.send_signal(number)

    def _is_in_foreground() -> bool:
        try:
            with open(os.ctermid(), "rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False
