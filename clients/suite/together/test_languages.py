"""All the drivers at once, on one deployment."""

import pytest

from harness.shop import GuardedShop
from harness.stories import KEY
from servers import until

ROW = {"name": '灯 🛋 "x"\n<&>', "price": 12.5, "stock": 2**53 - 1, "tags": [None, True, {}]}


@pytest.fixture
def caches(connect, deployment, drivers):
    return [connect(deployment, driver=driver, codec="json") for driver in drivers]


def test_a_herd_over_every_language_makes_one_load(caches, deployment):
    calls = [cache.fetch(KEY) for _ in range(50) for cache in caches]
    deployment.at(KEY).await_reads(KEY, len(calls))
    until(lambda: any(cache.asks for cache in caches))
    for cache in caches:
        cache.answer_all(lambda ask: ask.answer(ROW))
    assert all(call.result() == ROW for call in calls)
    assert sum(cache.ask_count for cache in caches) == 1


def test_each_reads_what_the_others_wrote(caches):
    for writer in caches:
        writer.fetch(f"row:{writer.name}").loads(ROW)
        writer.fetch(f"gone:{writer.name}").loads(None)
        for reader in caches:
            assert reader.fetch(f"row:{writer.name}").without_load() == ROW
            assert reader.fetch(f"gone:{writer.name}").without_load() is None


def test_each_invalidates_the_tags_of_the_others(caches):
    for invalidator in caches:
        for cache in caches:
            cache.fetch(f"page:{cache.name}", tags=["灯"]).loads(ROW)
        invalidator.do("invalidate_tag", tag="灯")


def test_a_herd_in_transactions_costs_each_process_few_loads(caches, deployment):
    readers = [cache.transaction(read_only=True) for _ in range(50) for cache in caches]
    caches[0].invalidate(KEY)
    calls = [reader.fetch(KEY) for reader in readers]
    deployment.at(KEY).await_reads(KEY, len(calls))
    for cache in caches:
        cache.answer_all(lambda ask: ask.answer(ROW))
    assert all(call.result() == ROW for call in calls)
    assert sum(cache.ask_count for cache in caches) <= 3 * len(caches)


def test_no_old_row_is_read_or_left_when_they_share_a_database(connect, server, drivers, database):
    shop, caches = GuardedShop(database), [connect(server, driver=driver) for driver in drivers]
    for _ in range(5):
        shop.work(caches, writes=6)
        assert not shop.old_rows(server) and not shop.old_reads
