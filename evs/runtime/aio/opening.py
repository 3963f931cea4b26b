"""What `evs.open_async` returns. It imports nothing heavy, since that would stall the loop."""

import asyncio
import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evs.runtime.aio.session import AsyncStore


class OpeningStore:
    """Gives an `AsyncStore` when it is awaited, or for an `async with` block."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self._location = location
        self._store: AsyncStore | None = None

    def __await__(self) -> Generator[Any, None, "AsyncStore"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "AsyncStore":
        self._store = await asyncio.to_thread(self._open)
        return self._store

    async def __aexit__(self, *_: object) -> None:
        if self._store is not None:
            await self._store.close()

    def _open(self) -> "AsyncStore":
        from evs.runtime.aio.session import AsyncStore
        from evs.runtime.session import Store

        return AsyncStore(Store(self._location))
