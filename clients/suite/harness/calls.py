"""A library as a scenario sees it: caches, transactions, calls, and the asks that they make."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from harness.driver import Driver, Message
from servers import PATIENCE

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
        self.body: Ask | None = None  # Of a transaction.
        self.began = self.ended = time.monotonic()

    def __repr__(self) -> str:
        return f"{self.request} -> {self.reply or 'no reply'}"[:2000]

    def receive(self, message: Message) -> None:
        if message.get("ask") is None:
            self.ended, self.reply = time.monotonic(), message
        elif message["what"] == "body":
            self.body = Ask(self, message)
            self.cache.unanswered.add(self.body)
        else:
            self.cache.receive(Ask(self, message))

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

    def serve(self, load: Callable[[], Any]) -> Message:
        """Runs `load` for each load of this call's own, and gives the call's outcome."""

        def own() -> list[Ask]:
            return [ask for ask in self.cache.asks if ask.call is self]

        while not self.reply:
            with self.cache.driver.changed:
                self.cache.driver.wait(lambda: self.reply or own(), self)
                asks = own()
                for ask in asks:
                    self.cache.asks.remove(ask)
            for ask in asks:
                ask.answer(load())
        return self.reply

    def without_load(self) -> Any:
        """The call's result, which must come with no load."""
        self.cache.driver.wait(lambda: self.reply or self.cache.asks, self)
        assert not self.cache.asks, f"loaded: {self}"
        return self.result()

    def cancel(self) -> None:
        self.cache.start("cancel", call=self.request["id"]).result()


class Caller:
    """A place in the application from which the library is called."""

    def start(self, op: str, **fields: Any) -> Call:
        raise NotImplementedError

    def do(self, op: str, **fields: Any) -> Any:
        return self.start(op, **fields).result()

    def fetch(self, key: str, **options: Any) -> Call:
        return self.start("fetch", key=key, options=options)

    def fetch_many(self, keys: list[str], **options: Any) -> Call:
        return self.start("fetch_many", keys=keys, options=options)

    def put(self, key: str, value: Any, **options: Any) -> None:
        self.do("put", key=key, value=value, options=options)

    def invalidate(self, key: str, **fields: Any) -> None:
        self.do("invalidate", key=key, **fields)

    def transaction(self, read_only: bool = False) -> "Transaction":
        call = self.start("transaction", read_only=read_only)
        call.cache.driver.wait(lambda: call.reply or call.body, f"the body of {call}")
        assert call.body, f"replied without running its body: {call}"
        return Transaction(call.body)


class Cache(Caller):
    """One client, and the library's cache on it."""

    def __init__(self, driver: Driver) -> None:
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
        self.driver.receivers[call.request["id"]] = call.receive
        self.driver.send(call.request)
        return call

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

    def kill(self) -> None:
        """Ends its process, as a crash would."""
        self._opening = None
        self.driver.kill()

    def dispose(self) -> None:
        if self._opening and not self._opening.outcome().get("error"):
            self._opening = None
            self.answer_all(lambda ask: ask.fail("the scenario is over"))
            left = list(self.unanswered)
            for ask in left:
                ask.fail("the scenario is over")
            for ask in left:
                if ask["what"] == "body":  # A change left open would outlast the next flush.
                    ask.call.outcome()
            self.close()
            self.do("disconnect")


class Within(Caller):
    """The code inside a callback that is running: a loader, or a transaction's body."""

    def __init__(self, ask: Ask) -> None:
        self.ask = ask

    def start(self, op: str, **fields: Any) -> Call:
        return self.ask.call.cache.start(op, within=self.ask["ask"], **fields)


class Transaction(Within):
    def commit(self) -> None:
        self.ask.answer()
        self.ask.call.result()

    def roll_back(self) -> None:
        self.ask.fail("rolled back")
        self.ask.call.error("loader")
