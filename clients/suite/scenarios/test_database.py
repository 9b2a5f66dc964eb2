"""The promise itself, on real databases: no old row is cached, and none is read."""

from harness.shop import KEYS, GuardedShop, StockShop
from servers import until


def test_no_old_row_is_read_or_left(cache, server, database):
    shop = GuardedShop(database)
    for _ in range(6):
        shop.work([cache])
        assert not shop.old_rows(server) and not shop.old_reads
    assert cache.do("events")["load"]
    until(lambda: shop.warm(cache, server))  # A rollback's invalidation may yet be repeated.


def test_no_old_row_outlasts_a_failover_or_a_dead_writer(connect, pair, database, start_driver):
    shop, cache = GuardedShop(database), connect(pair)
    shop.warm(cache, pair.primary)
    pair.lag()
    shop.work([cache])
    pair.fail_over()
    until(lambda: not shop.old_rows(pair.primary))
    until(lambda: not cache.start("get", key="any").outcome().get("error"))
    until(lambda: shop.warm(cache, pair.primary))

    doomed = connect(pair, driver=start_driver())
    with shop.connect() as connection:
        writer = doomed.transaction()
        connection.begin("READ COMMITTED")
        shop.changed(writer, KEYS[0], connection.update(KEYS[0]))
        shop.warm(cache, pair.primary)
        connection.sql("COMMIT")
    doomed.kill()
    assert not shop.old_rows(pair.primary)
    shop.work([cache])
    assert not shop.old_rows(pair.primary)


def test_plain_cache_aside_leaves_an_old_row(cache, server, database):
    shop = StockShop(database)
    until(lambda: shop.work([cache], writes=1) or shop.old_rows(server))


def test_plain_cache_aside_loses_its_deletes_in_a_failover(connect, pair, database):
    shop, cache = StockShop(database), connect(pair)
    shop.warm(cache, pair.primary)
    pair.lag()
    with shop.connect() as connection:
        shop.write(cache, connection, KEYS[0])
    pair.fail_over()
    assert shop.old_rows(pair.primary) == [KEYS[0]]
