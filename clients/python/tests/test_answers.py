"""Which of a loader's exceptions are answers, and which are failures."""

from concurrent.futures import ThreadPoolExecutor

import django.core.exceptions
import django.http
import fastapi
import fastapi.exceptions
import pytest
import sqlalchemy.exc

from cacheguard import Cache
from servers import until


class MineError(Exception):
    pass


class OursError(Exception):
    pass


class ClassNotFoundError(Exception):
    status_code = 404


ANSWERS = [
    django.http.Http404(),
    django.core.exceptions.ObjectDoesNotExist(),
    django.core.exceptions.PermissionDenied(),
    django.core.exceptions.ValidationError("invalid"),
    fastapi.HTTPException(404),
    fastapi.HTTPException(307),
    fastapi.exceptions.RequestValidationError([]),
    sqlalchemy.exc.NoResultFound(),
    MineError(),
    OursError(),
]
FAILURES = [fastapi.HTTPException(503), sqlalchemy.exc.TimeoutError(), ClassNotFoundError()]


def refresh(server, key, error):
    def load():
        raise error

    with Cache(server, ttl=60, stale=60, uncached_errors=[OursError]) as cache:
        cache.put(key, b"old")
        cache.invalidate(key, stale=60)
        return cache.fetch(key, load, uncached_errors=[MineError])


@pytest.mark.parametrize("error", ANSWERS, ids=repr)
def test_an_answer_reaches_the_caller_and_removes_the_stale_value(server, key, error):
    with pytest.raises(type(error)):
        refresh(server, key, error)
    assert server.execute_command("CACHE.GET", key)[0] == b"miss"


@pytest.mark.parametrize("error", FAILURES, ids=repr)
def test_a_failure_gives_the_stale_value(server, key, error):
    assert refresh(server, key, error) == b"old"


def test_twenty_requests_for_a_missing_row_each_get_their_own_404(server, key):
    events = []

    def request(number):
        def load():
            if not any(event.kind == "load" for event in events):
                until(lambda: server.info("cache")["cache_waiters"])
            raise fastapi.HTTPException(404, str(number))

        with pytest.raises(fastapi.HTTPException) as caught:
            cache.fetch(key, 60, load)
        return int(caught.value.detail)

    with Cache(server, on_event=events.append) as cache, ThreadPoolExecutor(20) as threads:
        assert list(threads.map(request, range(20))) == list(range(20))
