"""What Cache and AsyncCache share: their options, and an engine for each process."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ._io.base import Client, Runtime
from ._rules.engine import Engine
from .options import Policy, Settings


class Front:
    def __init__(
        self, client: Client, runtime: Callable[[], Runtime], options: Mapping[str, Any]
    ) -> None:
        self._client = client
        self._new_runtime = runtime
        self._settings = Settings(options)
        self._latest = Engine(client, runtime(), self._settings)
        self._engines = {os.getpid(): self._latest}
        # What the shortcut for hits needs. After a fork, redis-py's pool keeps it safe.
        self._by_ttl = self._settings.by_ttl
        self._execute = client.execute
        self._name = self._latest.link.name if self._settings.prefix else None
        self._on_hit = self._latest.reporter.emit if self._settings.on_event else None

    def _engine(self) -> Engine:
        """A forked child starts afresh, with none of its parent's connections, locks or copies.

        It does take over what the parent has yet to invalidate, so that it does not serve that.
        The process id tells, since servers that fork in C run no `os.register_at_fork` hook.
        """
        pid = os.getpid()
        if engine := self._engines.get(pid):
            return engine
        parent, child = self._latest, Engine(self._client, self._new_runtime(), self._settings)
        engine = self._latest = self._engines.setdefault(pid, child)
        self._engines = {pid: engine}
        if engine is child:
            child.outbox.retry(parent.outbox.unsent.copy().values())
        return engine

    def _prepare(
        self, first: Any, second: Any, options: dict[str, Any]
    ) -> tuple[Policy, Callable[..., Any]]:
        """Finds a fetch's policy and loader. Its ttl may be left out, and either may be named."""
        if second is None and "loader" not in options:
            first, second = None, first
        if (first is not None and "ttl" in options) or (second is not None and "loader" in options):
            raise TypeError("a fetch takes one ttl and one loader")
        ttl, loader = options.pop("ttl", first), options.pop("loader", second)
        if not callable(loader):
            raise TypeError(f"the loader must be a function, such as a lambda, not {loader!r}")
        return self._settings.policy_for(ttl, options), loader
