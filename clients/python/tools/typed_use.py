"""Never run: mypy checks here that a caller gets the type that its loader returns."""

from typing import assert_type

import redis
import redis.asyncio

from cacheguard import JSON, AsyncCache, Cache, Loaded

cache = Cache(redis.Redis(), codec=JSON, ttl=60)
tasks = AsyncCache(redis.asyncio.Redis(), codec=JSON, ttl=60)


def name(id: int) -> str | None:
    return str(id)


@cache.cached("tagged:{id}")
def tagged(id: int) -> Loaded[list[int]]:
    return Loaded([id], tags=["lists"])


@tasks.cached("price:{id}")
async def price(id: int) -> float | None:
    return None


class Shop:
    @cache.cached("stock:{id}", ignore=["self"])
    def stock(self, id: int) -> int:
        return id


async def use() -> None:
    assert_type(cache.fetch("name:1", 60, lambda: name(1)), str | None)
    assert_type(cache.fetch("name:1", lambda: name(1), ttl=60, stale=5), str | None)
    assert_type(cache.fetch_many(["a"], lambda keys: dict.fromkeys(keys, 1)), dict[str, int | None])
    assert_type(tagged(1), list[int])
    assert_type(Shop().stock(1), int)
    assert_type(await price(1), float | None)
    assert_type(await price.invalidate(1), bool)
    assert_type(await tasks.fetch("price:1", 60, lambda: price(1)), float | None)
    tagged("1")  # type: ignore[arg-type]
    cache.put("name:1", "Lamp", tll=60)  # type: ignore[call-arg]
