"""What an error from redis-py means."""

import re

import redis.exceptions as errors

from ..errors import ModuleError

_DENIED = (errors.AuthenticationError, errors.AuthorizationError, errors.NoPermissionError)
_POOL_IS_FULL = ("Too many connections", "No connection available.")
_UNKNOWN_COMMAND = re.compile(r"^unknown command|command doesn't exist in Redis commands")
_UNKNOWN_KEYWORD = re.compile(r"['\"](WITHVERSION|LAG|OPEN|CLOSE|WITHMARK|DROP|never)['\"]")


def was_turned_away(error: object, command: object) -> bool:
    """The command did not run: the client's pool was full, or its redirections did not end.

    Older cluster clients of redis.asyncio can send ASKING on the wrong connection.
    """
    if isinstance(error, errors.ClusterError) and str(error) == "TTL exhausted.":
        return command != "CACHE.INVALIDATETAG"  # Its TRYAGAIN is an outage, with its own retries.
    return isinstance(error, errors.MaxConnectionsError) or (
        isinstance(error, errors.ConnectionError) and str(error) in _POOL_IS_FULL
    )


def is_redirected(error: object) -> bool:
    """The command did not run, since its key is on another node. MOVED is a kind of ASK."""
    return isinstance(error, errors.AskError)


def is_unreachable(error: object) -> bool:
    """Redis did not answer, or cannot serve the key for now. Bad credentials are a mistake."""
    # A cluster client that cannot read the topology wraps the reason.
    if isinstance(error, _DENIED) or isinstance(getattr(error, "__cause__", None), _DENIED):
        return False
    return isinstance(
        error,
        errors.ConnectionError
        | errors.TimeoutError
        | errors.ClusterError
        | errors.RedisClusterException
        | errors.AskError
        | errors.TryAgainError,
    ) or _has_code(error, "BUSY ", "MASTERDOWN", "UNBLOCKED")


def refuses_writes(error: object) -> bool:
    if isinstance(error, errors.OutOfMemoryError):
        return not str(error).startswith("invalidated")
    return isinstance(error, errors.ReadOnlyError) or _has_code(error, "MISCONF", "NOREPLICAS")


def is_outage(error: object) -> bool:
    """Redis failed, and the same call may succeed later."""
    return is_unreachable(error) or refuses_writes(error)


def explained(error: Exception, command: object) -> Exception:
    """Names the cause of an error that comes from a missing or an old module."""
    if _UNKNOWN_COMMAND.search(str(error)):
        cause = "the Cacheguard module is not loaded, or is 0.2.0 or older, and 0.3.0 is needed"
        message = f"the server has no {command}: {cause}"
    elif isinstance(error, errors.ResponseError) and (word := _UNKNOWN_KEYWORD.search(str(error))):
        message = f"the Cacheguard module is too old for {word[1]}, which needs version 0.3.0"
    else:
        return error
    clearer = ModuleError(message)
    clearer.__cause__ = error
    return clearer


def _has_code(error: object, *codes: str) -> bool:
    return isinstance(error, errors.ResponseError) and str(error).startswith(codes)
