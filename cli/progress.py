"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

QUIET_FOR_S = 0.5


@contextmanager
def show_progress(label: str, *, in_bytes: bool = True) -> Iterator[Callable[[int, int], None]]:
    """A function to call with the bytes done and the total. Only a terminal shows the bar."""
    begun = time.monotonic()
    with ExitStack() as stack:
        bars: list[tuple[Progress, TaskID]] = []

        def advance(done: int, total: int) -> None:
            if not bars and sys.stderr.isatty() and time.monotonic() - begun > QUIET_FOR_S:
                from rich.console import Console
                from rich.progress import DownloadColumn, Progress

                columns = (*Progress.get_default_columns(), *[DownloadColumn()] * in_bytes)
                bar = Progress(*columns, console=Console(stderr=True), transient=True)
                bars.append((stack.enter_context(bar), bar.add_task(label, total=total)))
            for bar, task in bars:
                bar.update(task, completed=done)

        yield advance
