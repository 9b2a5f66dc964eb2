"""The library's own errors. Those of Redis and of a loader reach the caller unchanged."""

from redis import ResponseError


class ShedError(Exception):
    """There is no value, and this caller may not load one. Degrade; do not query."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"load shed: retry in {retry_after} s")
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[type["ShedError"], tuple[float]]:
        return type(self), (self.retry_after,)


class ModuleError(ResponseError):
    """The server has no Cacheguard module, or one that is too old."""


class ClosedError(RuntimeError):
    """The cache was closed before or during the call."""

    def __init__(self, message: str = "the cache is closed") -> None:
        super().__init__(message)


class OwnKeyError(RuntimeError):
    """A loader fetched the key that it is loading."""


class CodecError(TypeError):
    """A value is not one that the codec can store."""
