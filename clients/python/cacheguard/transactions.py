"""Tells the caches about a transaction that no framework tells them about."""

from contextvars import ContextVar

from ._rules.transactions import Transaction, add_source

_current: ContextVar[tuple[Transaction, ...]] = ContextVar("cacheguard.transaction", default=())
add_source(_current.get)


class transaction:
    """Goes around the application's own transaction, in `with` or `async with`.

    The block begins and commits it, and a block that raises has rolled it back. A block inside
    another is a savepoint. With `read_only`, loads are locked and shared until the block
    invalidates or puts. Otherwise they are stored only after the commit.
    """

    def __init__(self, *, read_only: bool = False) -> None:
        self._read_only = read_only
        self._savepoint: int | None = None

    def __enter__(self) -> None:
        outer = [it for it in _current.get() if not it.is_ended]
        self._transaction = it = outer[0] if outer else Transaction()
        self._savepoint = it.savepoint() if outer else None
        it.opens_at_once = True
        it.has_written |= not self._read_only
        _current.set((it,))

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._leave(error):
            self._transaction.end(committed=error is None)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._leave(error):
            await self._transaction.end_from_a_task(committed=error is None)

    def _leave(self, error: type[BaseException] | None) -> bool:
        """Returns whether the whole transaction ends here."""
        if self._savepoint is None:
            _current.set(())
        elif error:
            self._transaction.roll_back_to(self._savepoint)
        return self._savepoint is None
