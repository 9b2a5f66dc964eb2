"""A loader that fetches."""

import pytest

from harness.calls import HOUR, Within
from harness.stories import KEY, found, unlocks

PAGE = "page:1"


def uncached(inner, server):
    return inner.fetch(KEY).loads("Lamp", **{"pass": True})


def stale(inner, server):
    server.set_stale(KEY, "Lamp")
    server.lock(KEY)
    return inner.fetch(KEY, stale_ms=HOUR).without_load()


def refused(inner, server):
    call = inner.fetch(KEY)
    load = call.asked()
    server.call("DEL", KEY)
    load.answer("Lamp")
    return call.result()


def fallback(inner, server):
    server.call("CACHE.UNLOCK", KEY, server.lock(KEY), "FAILED")
    return inner.fetch(KEY, fallback="Lamp").without_load()


def stale_in_a_batch(inner, server):
    server.set_stale(KEY, "Lamp")
    server.lock(KEY)
    return found(inner.fetch_many([KEY], stale_ms=HOUR))[KEY]


def test_a_result_that_is_built_from_fresh_ones_is_stored(cache, server):
    server.call("SET", "cached", "Desk")
    load = cache.fetch(PAGE).asked()
    assert Within(load).fetch(KEY).loads("Lamp") == "Lamp"
    assert Within(load).fetch("gone").loads(None) is None
    assert Within(load).fetch("cached").without_load() == "Desk"
    load.answer("Lamp and Desk")
    assert load.call.result() == server.value(PAGE) == "Lamp and Desk"


@pytest.mark.parametrize("fetch", [uncached, stale, refused, fallback, stale_in_a_batch])
def test_a_result_that_is_built_from_one_that_is_not_fresh_is_not_stored(cache, server, fetch):
    load = cache.fetch(PAGE).asked()
    assert fetch(Within(load), server) == "Lamp"
    load.answer("a page")
    assert load.call.result() == "a page"
    assert unlocks(server, PAGE) == [["PASS"]]


def test_that_holds_through_every_level(cache, server):
    site = cache.fetch("site").asked()
    page = Within(site).fetch(PAGE).asked()
    uncached(Within(page), server)
    page.answer("a page")
    page.call.result()
    site.answer("a site")
    assert site.call.result() == "a site"
    assert server.value("site") is None


@pytest.mark.parametrize("options", [{}, {"stale_ms": HOUR}], ids=["plain", "stale"])
def test_a_loader_that_fetches_its_own_key_gets_an_error(connect, server, options):
    server.set_stale(KEY, "old")
    outer = connect(server, **options).fetch(KEY).asked()
    inner = Within(outer).fetch(PAGE).asked()
    message = Within(inner).fetch(KEY).error()["message"]
    assert "own key" in message and KEY in message
