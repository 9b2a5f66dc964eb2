import django
import pytest
from django.conf import settings
from django.core.cache import caches
from django.db import connections

from servers import HOST, PATIENCE

BLOCKING = {"pool_class": "redis.BlockingConnectionPool", "max_connections": 1, "timeout": 0.001}


@pytest.fixture(scope="session", autouse=True)
def settings_of_the_project(port, rows_server):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "test"}
    database |= {"HOST": HOST, "PORT": rows_server.port}
    # The server chooses this level, so Django takes it for READ COMMITTED.
    snapshot = {"options": r"-c default_transaction_isolation=repeatable\ read"}
    shared = {"LOCATION": f"redis://{HOST}:{port}/3", "KEY_PREFIX": "shop", "TIMEOUT": 600}
    ours = {"BACKEND": "cacheguard.django.CacheguardCache", **shared}
    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF="project",
        INSTALLED_APPS=["project"],
        DATABASES={
            "default": database | {"ATOMIC_REQUESTS": True},
            "snapshot": database | {"OPTIONS": snapshot},
        },
        CACHES={
            "default": ours | {"CACHEGUARD": {"max_wait": PATIENCE}},
            "stale": ours | {"CACHEGUARD": {"stale": 600}},
            "small": ours | {"OPTIONS": {"max_connections": 1}},
            "blocking": ours | {"OPTIONS": BLOCKING},
            "memory": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
            "stock": {"BACKEND": "django.core.cache.backends.redis.RedisCache", **shared},
        },
    )
    django.setup()
    yield
    connections.close_all()


@pytest.fixture
def cache():
    return caches["default"]
