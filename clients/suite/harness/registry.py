"""The languages and drivers that are registered in drivers/*.toml."""

import subprocess
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

SUITE = Path(__file__).resolve().parent.parent
CLIENTS = SUITE.parent
FEATURES = {"deadline", "cancel_waiting", "own_connections"}


@dataclass
class Language:
    name: str
    build: str = ""
    bench_build: str = ""
    bench: str = ""


@dataclass
class Registration:
    name: str
    language: Language
    run: list[str]
    lacks: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := self.lacks.keys() - FEATURES:
            raise ValueError(f"{self.name} may not lack {', '.join(sorted(unknown))}")


def select(names: Sequence[str]) -> list[Registration]:
    """The drivers with these names or of these languages. No names means all of them."""
    drivers = []
    for path in sorted(SUITE.glob("drivers/*.toml")):
        fields = tomllib.loads(path.read_text())
        tables = fields.pop("drivers")
        language = Language(path.stem, **fields)
        drivers += [Registration(name, language, **table) for name, table in tables.items()]
    known = {name for driver in drivers for name in (driver.name, driver.language.name)}
    if unknown := set(names) - known:
        sys.exit(f"No such driver: {', '.join(unknown)} ({', '.join(sorted(known))})")
    return [d for d in drivers if not names or d.name in names or d.language.name in names]


def languages(drivers: Sequence[Registration]) -> list[Language]:
    return list({driver.language.name: driver.language for driver in drivers}.values())


def shell(command: str) -> None:
    """Runs one of a registration's commands, and exits if it fails."""
    script = f"source ./setup.sh\n{command}"
    if subprocess.call(["bash", "-euo", "pipefail", "-c", script], cwd=CLIENTS):
        sys.exit(f"Failed: {command}")
