"""redis-py's own Bloom filter API, unchanged."""

import pytest
import redis

import servers


@pytest.fixture(scope="module")
def aliased_port():
    with servers.standalone("cache.bf-aliases yes") as port:
        yield port


@pytest.fixture(params=[2, 3])
def bf(request, aliased_port):
    with redis.Redis(servers.HOST, aliased_port, protocol=request.param) as client:
        yield client.bf()


def test_adding_and_asking(bf, key):
    assert bf.reserve(key, 0.0001, 1000, expansion=4)
    assert (bf.add(key, "a"), bf.add(key, "a")) == (1, 0)
    assert bf.madd(key, "a", "b") == [0, 1]
    assert bf.insert(key, ["b", "c"], noCreate=True) == [0, 1]
    assert (bf.exists(key, "c"), bf.exists(key, "d")) == (1, 0)
    assert bf.mexists(key, "a", "d") == [1, 0]
    assert bf.card(key) == 3
    info = bf.info(key)
    if isinstance(info, dict):
        assert (info[b"Number of items inserted"], info[b"Expansion rate"]) == (3, 4)
    else:
        assert (info.insertedNum, info.expansionRate) == (3, 4)
    with pytest.raises(redis.ResponseError, match="item exists"):
        bf.create(key, 0.01, 10)


def test_dumping_and_loading(bf, key):
    bf.insert(key, range(500), capacity=100, error=0.001)
    cursor, chunk = bf.scandump(key, 0)
    while cursor:
        bf.loadchunk(key + "copy", cursor, chunk)
        cursor, chunk = bf.scandump(key, cursor)
    assert all(bf.mexists(key + "copy", *range(500)))
    assert bf.card(key + "copy") == bf.card(key)
