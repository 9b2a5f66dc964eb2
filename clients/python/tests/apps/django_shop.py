"""A Django project in one file. Redis also stands in for the database, and keeps the score."""

import os
import time

from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path
from redis import BlockingConnectionPool, Redis

settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    CACHES={
        "default": {
            "BACKEND": "cacheguard.django.CacheguardCache",
            "LOCATION": os.environ["REDIS_URL"],
            "OPTIONS": {"pool_class": BlockingConnectionPool, "max_connections": 3},
            "CACHEGUARD": {"stale": 600, "max_wait": 600, "background_refresh": 2},
        }
    },
)
client = Redis.from_url(os.environ["REDIS_URL"])


def page(request, id):
    def query():
        client.incr("queries")
        while not client.exists(f"answer:{id}"):
            time.sleep(0.02)
        return {"id": id}

    client.rpush("requests", os.getpid())
    return JsonResponse(cache.get_or_set(f"product:{id}", query))


urlpatterns = [path("products/<int:id>", page)]
application = get_wsgi_application()
cache.get_or_set("used before the fork", 1)
