"""The suite's side of the protocol in README.md."""

import itertools
import json
import subprocess
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from harness.registry import CLIENTS, Registration
from servers import PATIENCE

Message = dict[str, Any]
HOUR = 3_600_000
_cache_numbers = itertools.count(1)


class Ask:
    """A callback of the application's that is running, and ends when it is answered."""

    def __init__(self, call: "Call", message: Message) -> None:
        self.call = call
        self._message = message

    def __getitem__(self, field: str) -> Any:
        return self._message.get(field)

    def answer(self, value: Any = None, **fields: Any) -> None:
        self.call.cache.unanswered.discard(self)
        self.call.cache.driver.send({"answer": self["ask"], "value": value, **fields})

    def answer_rows(self, values: dict[str, Any]) -> None:
        self.answer(rows={key: {"value": value} for key, value in values.items()})

    def fail(self, message: str = "the database is down", **fields: Any) -> None:
        self.answer(error=message, **fields)


class Call:
    def __init__(self, cache: "Cache", request: Message) -> None:
        self.cache = cache
        self.request = request
        self.reply: Message | None = None
        self.began = self.ended = time.monotonic()

    def __repr__(self) -> str:
        return f"{self.request} -> {self.reply or 'no reply'}"[:2000]

    def outcome(self) -> Message:
        self.cache.driver.wait(lambda: self.reply, self)
        assert self.reply
        return self.reply

    def result(self) -> Any:
        assert not self.outcome().get("error"), self
        return self.outcome().get("value")

    def error(self, kind: str = "other") -> Message:
        error: Message = self.outcome().get("error") or {}
        assert error.get("kind") == kind, f"expected an error of kind {kind}: {self}"
        return error

    def asked(self) -> Ask:
        """The load that this call runs before it replies."""
        self.cache.driver.wait(lambda: self.reply or self.cache.asks, f"an ask of {self}")
        assert self.cache.asks, f"replied without asking: {self}"
        return self.cache.asked()

    def loads(self, value: Any, **fields: Any) -> Any:
        """Expects a load, ends it with this value, and gives the call's result."""
        self.asked().answer(value, **fields)
        return self.result()

    def without_load(self) -> Any:
        """The call's result, which must come with no load."""
        self.cache.driver.wait(lambda: self.reply or self.cache.asks, self)
        assert not self.cache.asks, f"loaded: {self}"
        return self.result()

    def cancel(self) -> None:
        self.cache.start("cancel", call=self.request["id"]).result()


class Cache:
    """One client, and the library's cache on it."""

    def __init__(self, driver: "Driver") -> None:
        self.driver = driver
        self.name = f"suite-{next(_cache_numbers)}"
        self.asks: list[Ask] = []  # Those that no scenario has taken yet.
        self.unanswered: set[Ask] = set()
        self.ask_count = 0
        self._answerer: Callable[[Ask], object] | None = None
        self._opening: Call | None = None
        self._closing: Call | None = None

    def open(self, client: Message, **options: Any) -> Call:
        defaults = {"ttl_ms": HOUR, "max_wait_ms": int(PATIENCE * 1000)}
        client = {"name": self.name, **client}
        self._opening = self.start("open", client=client, options=defaults | options)
        return self._opening

    def start(self, op: str, **fields: Any) -> Call:
        call = Call(self, {"id": next(self.driver.numbers), "op": op, "cache": self.name, **fields})
        self.driver.calls[call.request["id"]] = call
        self.driver.send(call.request)
        return call

    def do(self, op: str, **fields: Any) -> Any:
        return self.start(op, **fields).result()

    def fetch(self, key: str, **options: Any) -> Call:
        return self.start("fetch", key=key, options=options)

    def fetch_many(self, keys: list[str], **options: Any) -> Call:
        return self.start("fetch_many", keys=keys, options=options)

    def put(self, key: str, value: Any, **options: Any) -> None:
        self.do("put", key=key, value=value, options=options)

    def asked(self) -> Ask:
        self.driver.wait(lambda: self.asks, "an ask")
        return self.asks.pop(0)

    def answer_all(self, answerer: Callable[[Ask], object] | None) -> None:
        """Hands every ask to `answerer`, which must not block. None ends that."""
        with self.driver.changed:
            self._answerer = answerer
            while answerer and self.asks:
                answerer(self.asks.pop(0))

    def receive(self, ask: Ask) -> None:
        self.ask_count += 1
        self.unanswered.add(ask)
        (self._answerer or self.asks.append)(ask)

    def close(self) -> None:
        self._closing = self._closing or self.start("close")
        self._closing.result()

    def dispose(self) -> None:
        if self._opening and not self._opening.outcome().get("error"):
            self._opening = None
            self.answer_all(lambda ask: ask.fail("the scenario is over"))
            for ask in list(self.unanswered):
                ask.fail("the scenario is over")
            self.close()
            self.do("disconnect")


class Driver:
    """A running driver."""

    def __init__(self, registration: Registration, trace: bool = False) -> None:
        self.name = registration.name
        self.numbers = itertools.count(1)
        self.calls: dict[int, Call] = {}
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
            if message.get("ask") is not None:
                call = self.calls[message["call"]]
                call.cache.receive(Ask(call, message))
            else:
                call = self.calls[message["id"]]
                call.ended, call.reply = time.monotonic(), message
            self.changed.notify_all()

    def _read_log(self, output: IO[bytes]) -> None:
        for line in output:
            self.log.append(line.decode(errors="replace"))
            self._show("log", line)

    def _show(self, direction: str, line: bytes) -> None:
        if self._trace:
            print(self.name, direction, line[:500].decode(errors="replace").rstrip(), flush=True)
