"""The URLs of the tests' project, and ways to make requests in it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from django.db import connections
from django.test import Client
from django.urls import path

from servers import PATIENCE

urlpatterns = []


def elsewhere(call, *arguments):
    """Runs a call as another request would, with its own connections."""

    def request():
        with contextlib.ExitStack() as ending:
            ending.callback(connections.close_all)
            return call(*arguments)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(request).result(PATIENCE)


def serve(key, view):
    urlpatterns.append(path(key, view))
    return lambda **headers: Client(raise_request_exception=False).get(f"/{key}", **headers)


def raising(error):
    def query():
        raise error

    return query
