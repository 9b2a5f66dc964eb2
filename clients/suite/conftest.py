import contextlib

import pytest

import databases
import servers
from harness import registry
from harness.calls import Cache
from harness.deployment import Deployment, Node
from harness.driver import Driver
from harness.pair import pair as start_pair
from harness.proxy import Proxy

LEFT_OUT = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--driver", action="append", required=True, help="a name in drivers/*.toml")
    parser.addoption("--trace-driver", action="store_true", help="print the lines exchanged")


def pytest_collection_modifyitems(config, items):
    lacks = registry.select(config.option.driver)[0].lacks
    left_out = config.stash[LEFT_OUT] = []
    for item in list(items):
        if needs := [m.args[0] for m in item.iter_markers("needs") if m.args[0] in lacks]:
            items.remove(item)
            left_out.append(f"{needs[0]}: {lacks[needs[0]]}")


def pytest_terminal_summary(terminalreporter, config):
    left_out = config.stash.get(LEFT_OUT, [])
    for reason in sorted(set(left_out)):
        terminalreporter.line(f"{left_out.count(reason)} left out for lack of {reason}")


@pytest.fixture(scope="session")
def start_driver(pytestconfig):
    """Starts a driver's process, which lasts for the session at most."""
    started = []

    def start(name=pytestconfig.option.driver[0]):
        registration = next(r for r in registry.select([name]) if r.name == name)
        started.append(Driver(registration, pytestconfig.option.trace_driver))
        return started[-1]

    yield start
    for driver in started:
        driver.kill()


@pytest.fixture(scope="session")
def running():
    return {}


@pytest.fixture
def drivers(pytestconfig, running, start_driver):
    for name in pytestconfig.option.driver:
        if name not in running or not running[name].is_running:
            running[name] = start_driver(name)
    yield list(running.values())
    for driver in running.values():  # pytest shows this if the scenario has failed.
        print("".join(driver.log), end="")
        driver.log.clear()


@pytest.fixture
def stack():
    """Holds a scenario's own servers, which outlive its caches."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_cache(drivers, stack):
    """Makes a cache that is not open yet, and disposes of it after the scenario."""

    def dispose(cache):
        try:
            cache.dispose()
        except BaseException:
            cache.driver.kill()  # The next scenario gets a new process.
            raise

    with contextlib.ExitStack() as caches:

        def new(driver=drivers[0]):
            cache = Cache(driver)
            caches.callback(dispose, cache)
            return cache

        yield new


@pytest.fixture
def connect(new_cache, drivers):
    """Opens a cache on a node, a deployment or a proxy."""

    def connect(to, client=None, driver=drivers[0], **options):
        cache = new_cache(driver)
        cache.open(to.client | (client or {}), **options).result()
        return cache

    return connect


@pytest.fixture(scope="session")
def smallest_pool(pytestconfig):
    """The size of a client's pool that has one connection left while a waiter is parked."""
    return 2 if "own_connections" in registry.select(pytestconfig.option.driver)[0].lacks else 1


@pytest.fixture
def attach(stack):
    """Makes a Node of a port, and records its commands."""

    def attach(port, database=0):
        node = stack.enter_context(contextlib.closing(Node(port, database)))
        node.record()
        return node

    return attach


@pytest.fixture(scope="session")
def server_port():
    with servers.standalone() as port:
        yield port


@pytest.fixture(scope="session")
def cluster_ports():
    with servers.cluster(replicas=True) as ports:
        yield ports


@pytest.fixture(scope="session")
def sentinel_ports():
    with servers.sentinel("shop") as ports:
        yield ports


@pytest.fixture
def deploy(attach):
    """Empties the servers on some ports, and makes a Deployment of them."""

    def deploy(node_ports, **client):
        nodes = [attach(port, client.get("database", 0)) for port in node_ports]
        for node in nodes:
            node.reset()
        return Deployment(nodes, **client)

    return deploy


@pytest.fixture
def standalone(deploy, server_port):
    return deploy([server_port])


@pytest.fixture
def cluster(deploy, cluster_ports):
    return deploy(cluster_ports, topology="cluster")


@pytest.fixture(params=["standalone", "cluster"])
def deployment(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def server(standalone):
    return standalone.nodes[0]


@pytest.fixture
def proxy(server, stack):
    return stack.enter_context(contextlib.closing(Proxy(server.port)))


@pytest.fixture
def cache(connect, server):
    return connect(server)


@pytest.fixture
def pair(stack):
    return stack.enter_context(start_pair())


@pytest.fixture(scope="session", params=["postgresql", "mysql"])
def database(request):
    kind = databases.Postgresql if request.param == "postgresql" else databases.MYSQL
    with databases.running(kind) as database:
        yield database
