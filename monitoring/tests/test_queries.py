"""The alert rules and the dashboard's queries, on series from real traffic."""

import itertools
import json
import re
import subprocess
import time

import pytest
from stack import MONITORING

from cacheguard.change_log.record import Record
from servers import until


@pytest.fixture
def make_trouble(server):
    """Gives a function that sends a round of every kind of traffic, all in the family `sick`."""
    call, numbers = server.execute_command, itertools.count()
    server.config_set("cache.gates", "sick:tripped:* trip=50% min-loads=1 cooldown=1h")
    call("CACHE.UNLOCK", "sick:tripped:1", call("CACHE.GETLOCK", "sick:tripped:1")[2], "FAILED")
    call("CACHE.WBSET", "queue", "dirty", "value")
    server.config_set("maxmemory", 20_000_000)
    server.setrange("large", 17_000_000 - server.info("memory")["used_memory"], "x")
    server.set("sick:hit", "row")
    server.config_set("cache.audit", "sick:audited:* rate=1000")
    follower = Record(server, "shop.cache")

    def lock():
        key = f"sick:{next(numbers)}"
        return key, call("CACHE.GETLOCK", key)[2]

    def send():
        follower.claim()
        follower.save(None, as_of=time.monotonic())
        for _ in range(10):
            call("CACHE.FRESH", "sick:hit")
            call("CACHE.GETLOCK", "sick:tripped:2")
            call("CACHE.BLOOMGET", "sick:abandoned", "no filter", "item", "1ms")
            call("CACHE.UNLOCK", *lock(), "FAILED")
            key, token = lock()
            call("CACHE.GETLOCK", key, "WAIT", "2ms")
            call("CACHE.INVALIDATE", key)
            call("CACHE.SETJITTER", key, "old row", "1m", "TOKEN", token)
            key, token = lock()
            call("CACHE.SETNULL", key, "1m", "TOKEN", token)
            server.set(key := f"sick:audited:{next(numbers)}", "old row", ex=60)
            if token := call("CACHE.GETLOCK", key)[2]:
                call("CACHE.SETJITTER", key, "new row", "1m", "TOKEN", token)
            call("CACHE.INVALIDATE", "sick:left open", "OPEN", next(numbers), "1ms")

    return send


def test_the_rules_pass_their_unit_tests():
    subprocess.check_call(["promtool", "test", "rules", *MONITORING.glob("tests/*_test.yml")])


def test_every_alert_is_in_the_manual_and_links_to_the_runbook(prometheus):
    manual = (MONITORING.parent / "docs/monitoring.md").read_text()
    headings = re.findall(r"^#+ (.*)", (MONITORING.parent / "docs/runbook.md").read_text(), re.M)
    links = [f"docs/runbook.md#{heading.lower().replace(' ', '-')}" for heading in headings]
    for rule in prometheus.rules():
        link = rule["annotations"]["runbook"]
        assert link in links
        assert f"[`{rule['name']}`]({link.removeprefix('docs/')})" in manual


def test_the_server_wide_alerts_fire_with_families_and_without(make_trouble, prometheus, instances):
    named = {"CacheHitRatioLow", "CacheLocksRunningOut", "CacheShedding", "CacheServesOldRows"}
    server_wide = named | {"CacheMemoryHigh", "CacheGuardOpen", "CacheWriteBehindBacklogGrowing"}
    server_wide |= {"CacheChangesLeftOpen"}

    def all_fire():
        make_trouble()
        return (
            prometheus.firing(instance=instances.limited).keys() == server_wide
            and prometheus.firing(instance=instances.full).keys() >= server_wide
            and prometheus.firing(family="sick").keys() >= named
        )

    until(all_fire)


def test_every_metric_in_the_rules_exists(make_trouble, prometheus):
    rules = " ".join(rule["query"] for rule in prometheus.rules())
    selectors = set(re.findall(r"redis_\w+(?:{.*?})?", rules))
    selectors.remove('redis_instance_info{role="slave"}')  # A replica's scrape has its own test.
    for keys in re.findall(r'key=~"cache_\(([\w|]+)', rules):
        selectors |= {f'redis_script_values{{key="cache_{key}"}}' for key in keys.split("|")}
    assert len(selectors) > 20
    until_answered(selectors, make_trouble, prometheus.query)


def test_every_query_of_the_dashboard_has_data(make_trouble, server, prometheus, instances):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    chosen = {"instance": instances.full, "family": "sick", "__rate_interval": "10s"}
    legends = {
        target["expr"]: set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    }
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            legends[query] = {label}
    assert len(legends) > 20

    def send():
        make_trouble()
        server.execute_command("CACHE.WBSET", "queue", "dirty", "value")
        server.config_set("maxmemory", 1)  # Evicts.
        server.config_set("maxmemory", "1gb")

    def has_data(query):
        series = prometheus.query(re.sub(r"\$(\w+)", lambda name: chosen[name[1]], query))
        assert all(legends[query] <= labels.keys() for labels, _ in series), query
        # The runbook's crash gives that gauge a value.
        return any(value > 0 or "distrusted" in query for _, value in series)

    until_answered(legends, send, has_data)


def until_answered(queries, send, answer):
    left = set(queries)

    def none_is_left():
        send()
        left.difference_update([query for query in left if answer(query)])
        return not left

    try:
        until(none_is_left)
    except TimeoutError:
        pytest.fail(f"No data for {left}")
