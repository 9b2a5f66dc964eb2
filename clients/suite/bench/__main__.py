"""Runs each language's own benchmark of hits, and the workloads that all drivers share."""

import argparse
import contextlib
import os
import sys

import servers
from bench import workloads
from harness import registry
from harness.deployment import Node
from harness.driver import Driver


def measure_loads(registration: registry.Registration, port: int) -> bool:
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(contextlib.closing(Node(port)))
        drivers = [Driver(registration) for _ in range(2)]
        for driver in drivers:
            stack.callback(driver.kill)
        print(f"\n{registration.name}")
        is_met = True
        for workload in workloads.ALL:
            result = workload(node, drivers)
            print(f"  {workload.__doc__}")
            print(f"    library:       {result.library}")
            print(f"    GET and SETEX: {result.plain}")
            print(f"    {'met' if result.is_met else 'MISSED':<14} {result.target}", flush=True)
            is_met &= result.is_met
        return is_met


def main() -> bool:
    parser = argparse.ArgumentParser(prog="clients/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="DRIVER|LANGUAGE")
    parser.add_argument("--only", choices=["hits", "loads"])
    parser.add_argument("--no-build", action="store_true")
    arguments = parser.parse_args()
    drivers = registry.select(arguments.names)
    hits, loads = arguments.only != "loads", arguments.only != "hits"

    for language in [] if arguments.no_build else registry.languages(drivers):
        registry.shell(language.build)
        if hits:
            registry.shell(language.bench_build)
    with servers.standalone() as port:
        os.environ["STANDALONE_PORT"] = str(port)
        for language in registry.languages(drivers) if hits else []:
            print(f"\n{language.name}: a hit", flush=True)
            registry.shell(language.bench)
        return all([measure_loads(driver, port) for driver in drivers if loads])


if __name__ == "__main__":
    sys.exit(not main())
