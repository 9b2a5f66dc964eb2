"""Builds the drivers, and runs a pytest for each side by side, then one for them all together."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import registry


def main(arguments: list[str]) -> bool:
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    options = [word for word in arguments[len(names) :] if word != "--no-build"]
    drivers = registry.select(names)
    if "--no-build" not in arguments:
        for language in registry.languages(drivers):
            registry.shell(language.build)

    def run(folder: str, *drivers: str) -> int:
        command = [sys.executable, "-m", "pytest", folder, *options]
        command += [f"--driver={driver}" for driver in drivers]
        output = subprocess.PIPE if side_by_side else None
        ended = subprocess.run(command, cwd=registry.SUITE, stdout=output, text=True)
        if side_by_side:
            print(f"-- {', '.join(drivers)}\n{ended.stdout}", end="", flush=True)
        return ended.returncode

    side_by_side = len(drivers) > 1
    with ThreadPoolExecutor(max(1, len(drivers))) as pool:
        codes = set(pool.map(lambda driver: run("scenarios", driver.name), drivers))
    if side_by_side:
        codes.add(run("together", *(driver.name for driver in drivers)))
    # With -k, some of the runs may have nothing to do.
    return codes - {pytest.ExitCode.NO_TESTS_COLLECTED} == {pytest.ExitCode.OK}


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
