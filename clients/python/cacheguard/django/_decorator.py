"""Caches a function in one of Django's `CACHES`."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, cast

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import DEFAULT_TIMEOUT

from .._decorator import Recipe, bare
from .._io.steps import awaited, finish_in_steps
from ..options import NEVER, Settings
from ..threads import _Decorator
from ._backend import CacheguardCache
from ._defaults import run


def cached(
    key: str | Callable[..., str],
    timeout: Any = DEFAULT_TIMEOUT,
    *,
    cache: str = DEFAULT_CACHE_ALIAS,
    ignore: Iterable[str] = (),
    **options: Any,
) -> _Decorator:
    """`Cache.cached`, through the `get_or_set` of one of `CACHES`.

    The backend is looked up at each call, so a project's tests may use another kind.
    """
    version = options.pop("version", None)

    def decorate(function: Callable[..., Any]) -> Any:
        recipe = Recipe(function, key, NEVER, ignore, options, Settings({}))
        templated = options.keys() & {"tags", "guard"}

        def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
            """Gives a call's key, loader and options."""
            name = recipe.key_of(args, kwargs)
            policy, load = recipe.for_a_miss(args, kwargs)
            return name, load, options | {it: getattr(policy, it) for it in templated}

        def call(name: Any, load: Callable[[], Any], filled: dict[str, Any]) -> Any:
            if name is None:
                return bare(run(load))
            if isinstance(backend := caches[cache], CacheguardCache):
                return backend.get_or_set(name, load, timeout, version, **filled)
            return backend.get_or_set(name, lambda: bare(run(load)), timeout, version)

        async def call_in_steps(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            name, load, filled = prepare(args, kwargs)
            if name is None:
                return bare(await awaited(load()))
            if isinstance(backend := caches[cache], CacheguardCache):
                return await backend._get_or_set_in_steps(name, load, timeout, version, **filled)
            return call(name, load, filled)

        def invalidate(*args: Any, **kwargs: Any) -> bool:
            backend, name = caches[cache], recipe.key(*args, **kwargs)
            remove = backend.invalidate if isinstance(backend, CacheguardCache) else backend.delete
            return remove(name, version)

        @wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            return call(*prepare(args, kwargs))

        @wraps(function)
        async def for_a_task(*args: Any, **kwargs: Any) -> Any:
            return await finish_in_steps(call_in_steps(args, kwargs), sync_to_async)

        vars(plain).update(key=recipe.key, invalidate=invalidate)
        vars(for_a_task).update(key=recipe.key, invalidate=sync_to_async(invalidate))
        return for_a_task if iscoroutinefunction(function) else plain

    return cast("_Decorator", decorate)
