"""A driver's process, and the lines that the suite exchanges with it (see README.md)."""

import itertools
import json
import subprocess
import threading
from collections.abc import Callable
from typing import IO, Any

from harness.registry import CLIENTS, Registration
from servers import PATIENCE

Message = dict[str, Any]


class Driver:
    """A running driver."""

    def __init__(self, registration: Registration, trace: bool = False) -> None:
        self.name = registration.name
        self.numbers = itertools.count(1)
        self.receivers: dict[int, Callable[[Message], None]] = {}  # By the id of their call.
        self.log: list[str] = []
        self.changed = threading.Condition()
        self._trace = trace
        self._ended = False
        self._writing = threading.Lock()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            registration.run, cwd=CLIENTS, stdin=pipe, stdout=pipe, stderr=pipe
        )
        threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()
        threading.Thread(target=self._read_log, args=[self._process.stderr], daemon=True).start()

    @property
    def is_running(self) -> bool:
        return not self._ended

    def send(self, message: Message) -> None:
        line = json.dumps(message, ensure_ascii=False).encode() + b"\n"
        self._show(">", line)
        assert self._process.stdin
        with self._writing:
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def wait(self, condition: Callable[[], object], what: object) -> None:
        with self.changed:
            self.changed.wait_for(lambda: condition() or self._ended, PATIENCE)
            assert condition(), f"{self.name} {'ended' if self._ended else 'hung'}: awaited {what}"

    def finish(self) -> int:
        """Ends the driver's input, and gives its exit status."""
        assert self._process.stdin
        self._process.stdin.close()
        return self._process.wait(PATIENCE)

    def kill(self) -> None:
        self._ended = True
        self._process.kill()
        self._process.wait()

    def _read(self, output: IO[bytes]) -> None:
        try:
            for line in output:
                self._show("<", line)
                self._receive(json.loads(line))
        finally:
            with self.changed:
                self._ended = True
                self.changed.notify_all()

    def _receive(self, message: Message) -> None:
        with self.changed:
            self.receivers[message["id" if message.get("ask") is None else "call"]](message)
            self.changed.notify_all()

    def _read_log(self, output: IO[bytes]) -> None:
        for line in output:
            self.log.append(line.decode(errors="replace"))
            self._show("log", line)

    def _show(self, direction: str, line: bytes) -> None:
        if self._trace:
            print(self.name, direction, line[:500].decode(errors="replace").rstrip(), flush=True)
