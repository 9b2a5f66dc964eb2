"""Django's own `cache_page` and cache middleware, on the backend."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from asgiref.sync import sync_to_async
from asgiref.testing import ApplicationCommunicator
from django.core.cache.utils import make_template_fragment_key
from django.core.handlers.asgi import ASGIHandler
from django.db import transaction
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, RequestFactory
from django.utils.cache import get_cache_key
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import cache_page
from django.views.decorators.vary import vary_on_headers
from project import raising, serve

import servers
from cacheguard.django import CacheguardCache
from servers import HOST, PATIENCE, until


def test_a_cold_page_is_rendered_once(key):
    arrived, renders = [], []

    @cache_page(60)
    def page(request):
        renders.append(1)
        until(lambda: len(arrived) == 100)
        return HttpResponse("page")

    get = serve(key, transaction.non_atomic_requests(lambda it: [arrived.append(1), page(it)][1]))
    with ThreadPoolExecutor(100) as threads:
        pages = list(threads.map(lambda _: get().content, range(100)))
    assert (pages, renders) == ([b"page"] * 100, [1])


async def through_asgi(key):
    """Each request has a thread of its own for sync code."""
    scope = {"type": "http", "method": "GET", "path": f"/{key}", "headers": []}
    request = ApplicationCommunicator(ASGIHandler(), scope)
    await request.send_input({"type": "http.request"})
    await request.receive_output(PATIENCE)
    body = (await request.receive_output(PATIENCE))["body"]
    await request.wait(PATIENCE)
    return body


async def through_the_test_client(key):
    """All requests have one thread for sync code."""
    return (await AsyncClient(raise_request_exception=False).get(f"/{key}")).content


def as_a_function(render):
    return cache_page(60)(render)


def among_other_decorators(render):
    return vary_on_headers("X-Outer")(cache_page(60)(vary_on_headers("X-Inner")(render)))


def as_a_method(render):
    class Page(View):
        @method_decorator(cache_page(60))
        async def get(self, request):
            return await render(request)

    return Page.as_view()


def ten_at_once(key, page, get, arrived):
    async def view(request):
        arrived.append(1)
        return await page(request)

    async def main():
        return await asyncio.gather(*(get(key) for _ in range(10)))

    serve(key, transaction.non_atomic_requests(view))
    return asyncio.run(main())


@pytest.mark.parametrize("get", [through_asgi, through_the_test_client])
@pytest.mark.parametrize("decorate", [as_a_function, among_other_decorators, as_a_method])
def test_a_cold_page_of_an_async_view_is_rendered_once(key, decorate, get):
    arrived, renders = [], []

    async def render(request):
        renders.append(1)
        await asyncio.to_thread(until, lambda: len(arrived) == 10)
        return await sync_to_async(HttpResponse)("page")

    assert (ten_at_once(key, decorate(render), get, arrived), renders) == ([b"page"] * 10, [1])


def test_an_async_view_that_fails_is_then_rendered_side_by_side(key):
    arrived, renders = [], []

    async def render(request):
        renders.append(1)
        if len(renders) == 1:
            await asyncio.to_thread(until, lambda: len(arrived) == 10)
            raise Http404
        async with asyncio.timeout(PATIENCE / 2):
            while len(renders) < 10:
                await asyncio.sleep(0.01)
        return HttpResponse("page")

    assert ten_at_once(key, as_a_function(render), through_asgi, arrived).count(b"page") == 9


@pytest.mark.parametrize(
    "respond",
    [
        raising(Http404()),
        lambda: StreamingHttpResponse(iter([])),
        lambda: HttpResponse(headers={"Cache-Control": "private"}),
    ],
)
def test_a_page_that_is_not_stored_is_rendered_side_by_side(key, respond):
    renders, together = [], threading.Barrier(3, timeout=PATIENCE / 2)

    def page(request):
        renders.append(1)
        if len(renders) > 1:
            together.wait()
        return respond()

    get = serve(key, transaction.non_atomic_requests(cache_page(60)(page)))
    responses = [get()]
    with ThreadPoolExecutor(3) as threads:
        responses += threads.map(lambda _: get(), range(3))
    assert len({it.status_code for it in responses}) == 1


def test_looking_up_a_pages_key_holds_no_request_back(cache, key):
    client = cache._cache.get_client()
    before = set(client.keys("*.lock"))
    assert get_cache_key(RequestFactory().get(f"/{key}")) is None
    assert set(client.keys("*.lock")) <= before


def test_what_django_can_render_again_is_not_served_from_before_a_crash(tmp_path):
    def backend(port):
        return CacheguardCache(f"redis://{HOST}:{port}", {})

    page, fragment = "views.decorators.cache.cache_page.x", make_template_fragment_key("menu")
    with servers.standalone(f'dir "{tmp_path}"') as port, redis.Redis(HOST, port) as server:
        backend(port).set_many(dict.fromkeys([page, fragment, "session"], "old"))
        server.save()
    with servers.standalone(f'dir "{tmp_path}"') as port, redis.Redis(HOST, port) as server:
        until(lambda: not server.info("persistence")["loading"])
        cache = backend(port)
        assert [cache.get(it) for it in (page, fragment, "session")] == [None, None, "old"]
        cache.set(page, "new")
        assert cache.get(page) == "new"
