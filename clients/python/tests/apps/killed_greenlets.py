"""Kills a greenlet after more and more turns of gevent's loop, until its fetch gets to end."""

from gevent import monkey

monkey.patch_all()

import itertools  # noqa: E402
import sys  # noqa: E402

import gevent  # noqa: E402
import redis  # noqa: E402

from cacheguard import Cache  # noqa: E402
from servers import HOST, PATIENCE  # noqa: E402


def turns(count):
    for _ in range(count):
        gevent.idle()


class Distant(redis.Connection):
    """On loopback, a reply can be there before its reader has had to switch."""

    def read_response(self, *arguments, **options):
        turns(2)
        return super().read_response(*arguments, **options)


def load(keys=None):
    turns(2)
    return dict.fromkeys(keys, b"row") if keys else b"row"


def is_killed_after(steps, is_batch):
    """Locks last ten minutes here, so the second caller would be shed behind a lost one."""
    key = f"{sys.argv[2]}:{steps}:{is_batch}"
    with Cache(client, ttl=60, max_wait=PATIENCE, shed_at_max_wait=True) as cache:
        call = (cache.fetch_many, [key, key + "+"]) if is_batch else (cache.fetch, key)
        first = gevent.spawn(*call, load)
        turns(steps)
        first.kill()
        assert cache.fetch(key, load) == cache.fetch(key + "+", load) == b"row"
    return isinstance(first.value, gevent.GreenletExit)


pool = redis.ConnectionPool(connection_class=Distant, host=HOST, port=int(sys.argv[1]))
client = redis.Redis(connection_pool=pool)
for is_batch in (False, True):
    for steps in itertools.count(1):
        if not is_killed_after(steps, is_batch) and steps > 30:
            break
