"""Await a model's tool calls: the async ones side by side, the sync ones on a thread in turn."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from evs.eventstore.messages import Message, ToolCall
from evs.runtime.aio.workers import run_blocking, run_on_new_thread
from evs.runtime.handle import Handle
from evs.runtime.tools.dispatch import BUSY_POLL_S, Dispatcher, Functions, report_failure
from evs.runtime.tools.results import build_result

_Answer = Callable[[], Message]
"""Builds an ended call's result. That takes time if it is large, so it is left to a thread."""


async def dispatch(handle: Handle, functions: Functions) -> int:
    """Answer calls until the model has to speak again, and return how many there were."""
    dispatcher, log = Dispatcher(handle, functions), handle.shared.writer.log
    try:
        while (calls := await run_blocking(log, dispatcher.advance)) != []:
            if calls is None:
                await asyncio.sleep(BUSY_POLL_S)
            else:
                await _Round(handle, dispatcher, calls).run(functions)
    except BaseException:
        await run_blocking(log, dispatcher.close)
        raise
    return dispatcher.answered


class _Round:
    """The calls between two frame tools."""

    def __init__(self, handle: Handle, dispatcher: Dispatcher, calls: list[ToolCall]) -> None:
        self._writer, self._dispatcher, self._calls = handle.shared.writer, dispatcher, calls
        self._unstored: dict[int, _Answer] = {}
        self._sync_turn = asyncio.Lock()

    async def run(self, functions: Functions) -> None:
        with self._dispatcher.calling():
            tasks = [
                asyncio.create_task(self._call(place, functions))
                for place in range(len(self._calls))
            ]
        try:
            for place, task in enumerate(tasks):
                # Unlike `await task`, this is cancelled even if the tool swallows a cancellation.
                await asyncio.wait([task])
                task.result()
                if place + 1 == len(tasks) or not tasks[place + 1].done():
                    await self._store(upto=place)
        except BaseException:
            await _stop(tasks)
            await self._store(upto=len(tasks))
            raise

    async def _call(self, place: int, functions: Functions) -> None:
        call = self._calls[place]
        if refusal := self._dispatcher.find_refusal(call):
            self._unstored[place] = lambda: refusal
            return
        function = functions[call.name]

        def call_on_thread() -> Any:
            # The result is kept from here, since a cancelled task would never get it.
            try:
                value = function(**call.arguments())
            except Exception as error:
                self._unstored[place] = partial(report_failure, call, error)
                return None
            if inspect.isawaitable(value):
                return value
            self._unstored[place] = partial(build_result, call.id, value)
            return None

        try:
            if inspect.iscoroutinefunction(function):
                awaitable = function(**call.arguments())
            else:
                async with self._sync_turn:
                    awaitable = await run_on_new_thread(call_on_thread)
            if awaitable is not None:
                self._unstored[place] = partial(build_result, call.id, await awaitable)
        except Exception as error:
            self._unstored[place] = partial(report_failure, call, error)

    async def _store(self, upto: int) -> None:
        places = sorted(place for place in list(self._unstored) if place <= upto)
        answers = [(self._calls[place], self._unstored.pop(place)) for place in places]

        def store() -> None:
            results: list[tuple[ToolCall, Message]] = []
            failure = None
            for call, answer in answers:
                try:
                    results.append((call, answer()))
                except Exception as error:
                    failure = failure or error
            self._dispatcher.store(results)
            if failure:
                raise failure

        if answers:
            await run_blocking(self._writer.log, store, lane=self._writer.stream.session)


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    """Cancel the tools, and wait for their end even if this task is cancelled again."""
    for task in tasks:
        task.cancel()
    while not all(task.done() for task in tasks):
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks)
