import json

import pytest

from harness.stories import KEY, found, unlocks
from servers import until


def test_bytes_are_stored_as_they_are(connect, server):
    cache, value = connect(server, codec="bytes"), bytes(range(256))
    assert cache.fetch(KEY).loads(value.hex()) == value.hex()
    assert cache.fetch(KEY).without_load() == value.hex()
    assert server.call("GET", KEY, NEVER_DECODE=True) == value


@pytest.mark.parametrize("value", [{"a": [1, 2.5, None, "灯"]}, [], "text", 0, False], ids=str)
def test_json_is_stored_with_no_envelope(connect, server, value):
    cache = connect(server, codec="json")
    assert cache.fetch(KEY).loads(value) == value
    assert cache.fetch(KEY).without_load() == value
    assert json.loads(server.call("GET", KEY)) == value


def test_the_application_may_bring_its_own_codec(connect, server):
    cache = connect(server, codec="custom")
    assert cache.fetch(KEY).loads("Lamp") == "Lamp"
    assert cache.fetch(KEY).without_load() == "Lamp"
    assert server.call("GET", KEY) == "custom:Lamp"


@pytest.mark.parametrize("codec", ["json", "custom"])
def test_a_value_that_cannot_be_decoded_is_logged_and_loaded_again(connect, server, codec):
    cache = connect(server, codec=codec)
    server.call("SET", KEY, "{broken")
    logged = len(cache.driver.log)
    assert cache.fetch(KEY).loads("Lamp") == "Lamp"
    assert cache.fetch(KEY).without_load() == "Lamp"
    until(lambda: len(cache.driver.log) > logged)


def test_a_stale_value_that_cannot_be_decoded_is_loaded_again(connect, server):
    server.set_stale(KEY, "{broken")
    cache = connect(server, codec="json", stale_ms=60_000, background_refresh=1)
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    assert cache.fetch(KEY).result() == "Lamp"


def test_a_batch_loads_again_what_cannot_be_decoded(connect, server):
    cache = connect(server, codec="custom")
    server.call("MSET", "good", "custom:Desk", "bad", "{broken")
    call = cache.fetch_many(["good", "bad"])
    call.asked().answer_rows({"bad": "Lamp"})
    assert found(call) == {"good": "Desk", "bad": "Lamp"}
    assert server.value("bad") == "custom:Lamp"


def test_a_result_that_the_codec_cannot_take_is_an_error(connect, server):
    cache = connect(server, codec="custom")
    call = cache.fetch(KEY)
    call.asked().answer("unencodable")
    call.error()
    unlocks(server)
    assert server.inspect(KEY).get("lock-ms", 0) == 0
    cache.start("put", key="other", value="unencodable", options={}).error()
    assert not server.call("EXISTS", "other")
