"""Tells the caches about a transaction that no framework tells them about."""

import threading
from contextvars import ContextVar

from ._frameworks.anyio_threads import hand_back
from ._rules.transactions import Transaction, add_source


class _Shared(Transaction):
    """It ends with its last block. One in another task may outlive the first, and then fail."""

    opens_at_once = True
    blocks = 0
    has_committed = False


_mutex = threading.Lock()
_blocks: ContextVar[tuple["transaction", ...]] = ContextVar("cacheguard.transaction", default=())
"""Those around the caller. A task keeps them in its context after they have ended."""


def _current() -> list[_Shared]:
    return [it._transaction for it in _blocks.get() if it._is_running][-1:]


def _adopt(block: "transaction") -> None:
    _blocks.set((*(it for it in _blocks.get() if it._is_running and it is not block), block))


add_source(_current)
hand_back(_blocks, _adopt)


class transaction:
    """Goes around the application's own transaction, in `with` or `async with`.

    The block begins and commits it, and a block that raises has rolled it back. A block inside
    another is a savepoint. With `read_only`, loads are locked and shared until the block
    invalidates or puts. Otherwise they are stored only after the commit.
    """

    def __init__(self, *, read_only: bool = False) -> None:
        self._read_only = read_only
        self._is_running = False

    def __enter__(self) -> None:
        with _mutex:
            outer = _current()
            self._transaction: _Shared = outer[0] if outer else _Shared()
            it, self._is_running = self._transaction, True
            it.blocks += 1
        self._savepoint = it.savepoint() if outer else None
        it.has_written |= not self._read_only
        _adopt(self)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._leave(error):
            self._transaction.end(self._transaction.has_committed)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._leave(error):
            await self._transaction.end_from_a_task(self._transaction.has_committed)

    def _leave(self, error: type[BaseException] | None) -> bool:
        """Returns whether the whole transaction ends here."""
        it = self._transaction
        if error and self._savepoint is not None:
            it.roll_back_to(self._savepoint)
        with _mutex:
            if self._savepoint is None:
                it.has_committed = error is None
            self._is_running = False
            it.blocks -= 1
            return not it.blocks
