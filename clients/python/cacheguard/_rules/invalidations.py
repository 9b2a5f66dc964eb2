"""An invalidation of a key or a tag, as a value that can be kept, merged and sent again."""

from __future__ import annotations

from typing import NamedTuple

from .._io.base import Command
from ..events import Key
from ..options import as_argument

Subject = tuple[bytes, bool]
"""A name in Redis, and whether it is a tag's."""


class Invalidation(NamedTuple):
    key: Key
    name: bytes
    is_tag: bool = False
    stale: float = 0
    again: float | None = None
    version: int | None = None
    hold: float | None = None
    change: str | None = None
    """The id of the change that it closes."""
    keep: bool = False

    @property
    def subject(self) -> Subject:
        return self.name, self.is_tag

    def command(self) -> Command:
        words = self._words("CLOSE", self.change) if self.change else self._words()
        if self.again is not None:
            words += ["AGAIN", as_argument(self.again)]
        if self.version is not None:
            words += ["VERSION", self.version]
        if self.hold is not None:
            words += ["HOLD", as_argument(self.hold)]
        return [*words, "WITHMARK"]

    def opening(self, seconds: float) -> Command:
        assert self.change
        return self._words("OPEN", self.change, as_argument(seconds))

    def rolled_back(self) -> Invalidation:
        """A version that was never committed would be a floor above the real row."""
        return self._replace(again=None, version=None, hold=None)

    def merged(self, earlier: Invalidation) -> Invalidation:
        """As strict as both. If they close different changes, the earlier closes by itself."""
        both = (self, earlier)
        return self._replace(
            stale=min(self.stale, earlier.stale),
            again=max((it.again for it in both if it.again is not None), default=None),
            version=max((it.version for it in both if it.version is not None), default=None),
            hold=max((it.hold for it in both if it.hold is not None), default=None),
            change=self.change or earlier.change,
            keep=self.keep and earlier.keep and self.change == earlier.change,
        )

    def _words(self, *step: str) -> list[str | bytes | int]:
        verb = "CACHE.INVALIDATETAG" if self.is_tag else "CACHE.INVALIDATE"
        words: list[str | bytes | int] = [verb, self.name, *step]
        if self.stale:
            words += ["STALE", as_argument(self.stale)]
        if self.keep and step:
            words.append("KEEP")
        return words


class Write(NamedTuple):
    """An invalidation, or a put with the invalidation that stands in for it if it goes astray."""

    invalidation: Invalidation
    put: Command | None = None
    """It has no VERSION. The invalidation's is the highest that the key has been given."""

    def command(self) -> Command:
        if self.put is None:
            return self.invalidation.command()
        words, it = list(self.put), self.invalidation
        if it.version is not None:
            words += ["VERSION", it.version]
        if it.change:
            words += ["CLOSE", it.change]
        return [*words, "WITHMARK"]
