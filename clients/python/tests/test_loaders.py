"""What Python's loaders, decorated functions and durations can be."""

import asyncio
import inspect
import pickle
from datetime import timedelta

import pytest
import redis
import redis.asyncio

from cacheguard import (
    JSON,
    TEXT,
    AsyncCache,
    Cache,
    CodecError,
    Guard,
    Loaded,
    ShedError,
    current_load,
)
from servers import HOST


@pytest.fixture
def cache(server, key):
    with Cache(server, codec=JSON, ttl=60, prefix=key) as cache:
        yield cache


def no_query(*_):
    pytest.fail("the database was queried")


async def coroutine(*_):
    return b"row"


@pytest.mark.parametrize(
    ("loader", "error", "cause"),
    [
        (coroutine, TypeError, "use AsyncCache"),
        (lambda: coroutine(), TypeError, "use AsyncCache"),
        (lambda: {"id": 1}, CodecError, "dict.*codec=JSON"),
        (lambda: Loaded(b"row", tags="lamps"), TypeError, r"write \['lamps'\]"),
        (b"row", TypeError, "must be a function"),
    ],
)
def test_a_mistaken_loader_is_an_error_that_sheds_nobody(server, key, loader, error, cause):
    with pytest.raises(error, match=cause):
        Cache(server).fetch(key, 60, loader)
    assert Cache(server, max_wait=0).fetch(key, 60, lambda: b"right") == b"right"


def test_a_stale_value_does_not_hide_an_async_loader(server, key):
    server.execute_command("CACHE.LOGICALSET", key, "old", "1h")
    server.execute_command("CACHE.INVALIDATE", key, "STALE", "1h")
    with pytest.raises(TypeError, match="use AsyncCache"):
        Cache(server, stale=60).fetch(key, 60, coroutine)


def test_each_cache_refuses_the_other_kind_of_client_and_function(server):
    with pytest.raises(TypeError, match="use AsyncCache"):
        Cache(redis.asyncio.Redis())
    with pytest.raises(TypeError, match="use Cache"):
        AsyncCache(server)
    with pytest.raises(TypeError, match="use AsyncCache"):
        Cache(server).cached("key", 60)(coroutine)
    with pytest.raises(TypeError, match="use Cache"):
        AsyncCache(redis.asyncio.Redis()).cached("key", 60)(no_query)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ttl": "5m"}, "seconds or a timedelta"),
        ({"ttl": True}, "seconds or a timedelta"),
        ({"ttl": float("nan")}, "positive"),
        ({"ttl": 1e9}, "10 years"),
        ({"jitter": 0.1}, "write '10%'"),
        ({"tll": 60}, "tll is not an option"),
        ({"local_size": 10}, "option of the cache"),
        ({"codec": "json"}, "such as JSON"),
        ({"guard": "products"}, "a Guard"),
    ],
)
def test_a_bad_option_names_its_cause(cache, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        cache.fetch("row", no_query, **options)


def test_a_hit_uses_the_calls_codec_and_refuses_an_unknown_option(cache):
    cache.put("row", [1])
    assert cache.fetch("row", no_query, codec=TEXT, ttl=5, tags=["lamps"]) == "[1]"
    with pytest.raises(TypeError, match="tll is not an option"):
        cache.fetch("row", no_query, tll=5)


def test_a_timedelta_is_its_seconds(cache, server, key):
    cache.fetch("row", timedelta(hours=2), lambda: 1, jitter=0)
    assert 7000 < server.ttl(key + "row") <= 7200


def test_a_batchs_rows_by_id_are_not_cached_as_missing(cache):
    with pytest.raises(TypeError, match="gave 1 where it was asked for 'product:1'"):
        cache.fetch_many(["product:1"], lambda keys: {1: "Lamp"})
    assert cache.fetch_many(["product:1"], lambda keys: {keys[0]: "Lamp"}) == {"product:1": "Lamp"}


def test_only_a_loader_has_a_load(cache):
    assert 0 < cache.fetch("row", lambda: current_load().time_left, timeout=600) <= 600
    with pytest.raises(RuntimeError, match="outside a loader"):
        current_load()


def test_a_shed_error_crosses_to_another_process():
    assert pickle.loads(pickle.dumps(ShedError(1.5))).retry_after == 1.5


def test_a_decorated_function_has_one_key_however_it_is_called(cache, server, key):
    queries = []

    @cache.cached("product:{id}:{language}", ignore=["database"])
    def product(database, id, *, language="en"):
        """Reads a product."""
        queries.append((id, language))
        return {"id": id}

    rows = [product("one", 1), product("other", id=1), product(id=1, database=0, language="en")]
    assert (rows, queries) == ([{"id": 1}] * 3, [(1, "en")])
    assert server.get(key + "product:1:en") == b'{"id":1}'
    assert (product.key(None, 1, language="de"), product.__doc__) == (
        "product:1:de",
        "Reads a product.",
    )
    assert product.invalidate(None, 1)
    product("one", 1)
    assert len(queries) == 2
    with pytest.raises(TypeError, match="missing a required argument: 'id'"):
        product("one")


def test_a_decorated_method_with_tags_and_a_guard(cache):
    class Shop:
        name, queries = "north", 0

        @cache.cached("{self.name}:{id}:page", tags=["product:{id}"], guard=Guard("ids", "{id}"))
        def page(self, id):
            self.queries += 1
            return self.queries

    shop = Shop()
    cache.rebuild_filter("ids", lambda: [1, 2], capacity=1000, error_rate=1e-9)
    assert [shop.page(id) for id in (1, 2, 3, 1)] == [1, 2, None, 1]
    cache.invalidate_tag("product:1")
    assert [shop.page(id) for id in (1, 2)] == [3, 2]


def test_a_template_is_checked_when_the_function_is_defined(cache):
    with pytest.raises(ValueError, match=r"names \{product_id\}, which is not a parameter"):
        cache.cached("product:{product_id}")(lambda id: id)


def test_a_decorated_coroutine(port, key):
    async def main():
        async with redis.asyncio.Redis(host=HOST, port=port) as client, AsyncCache(client) as cache:
            queries = []

            @cache.cached(lambda id: f"{key}:{id}", 60, codec=JSON)
            async def product(id):
                queries.append(id)
                return [id]

            assert inspect.iscoroutinefunction(product)
            assert await asyncio.gather(*(product(n % 2) for n in range(500))) == [[0], [1]] * 250
            assert await product.invalidate(1)
            assert await product(1) == [1]
            assert sorted(queries) == [0, 1, 1]

    asyncio.run(main())


def test_a_coroutine_whose_key_is_another_types_is_awaited(port):
    @AsyncCache(redis.asyncio.Redis(host=HOST, port=port)).cached("{id}", 60)
    async def echo(id: int):
        return Loaded(id)

    assert asyncio.run(echo("7")) == "7"


def test_a_rebuild_refuses_rows_that_were_read_before_it(cache):
    with pytest.raises(TypeError, match="function that starts the query"):
        cache.rebuild_filter("ids", [1, 2], capacity=10)


def test_a_key_is_not_made_from_an_objects_address(cache):
    class User:
        id = 7

    with pytest.raises(TypeError, match=r"\{user\.id\}"):
        cache.cached("user:{user}")(lambda user: no_query())(User())
    assert cache.cached("user:{user.id}")(lambda user: user.id)(User()) == 7
    assert cache.cached("text:{text}")(lambda text: 1)(repr(User())) == 1


def test_invalidating_a_method_without_its_object_is_an_error(cache):
    class Shop:
        @cache.cached("page:{number}", ignore=["self"])
        def page(self, number=1):
            return number

    shop = Shop()
    shop.page(2)
    with pytest.raises(TypeError, match="object first"):
        shop.page.invalidate(2)
    assert shop.page.invalidate(shop, 2)
