"""The package as a new user gets it: outside the checkout, with the manual's first example."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from servers import HOST

PACKAGE = Path(__file__).resolve().parent.parent
MANUAL = PACKAGE.parent.parent / "docs" / "python.md"


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_the_first_example(tmp_path, server, port, source):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    repository = tmp_path / "repository"
    shutil.copytree(PACKAGE, repository / "clients" / "python")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "./repository/clients/python", cwd=tmp_path)
        [requirement] = tmp_path.glob("cacheguard-0.3.0-py3-none-any.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            run(*git, *step, cwd=repository)
        requirement = f"git+{repository.as_uri()}#subdirectory=clients/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    python = tmp_path / "venv" / "bin" / "python"
    run(*pip, "--python", python, "install", "--no-compile", requirement, cwd=tmp_path)
    shutil.rmtree(repository)

    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    example = example.replace("redis.Redis()", f"redis.Redis({HOST!r}, {port})")
    server.delete("product:42")
    printed = run(python, "-I", "-c", example, cwd=tmp_path)
    assert printed.splitlines() == ["querying", *["{'id': 42, 'name': 'Lamp'}"] * 2]
    assert list(tmp_path.glob("venv/lib/*/site-packages/cacheguard/py.typed"))
