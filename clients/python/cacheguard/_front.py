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
        self._engines: dict[int, Engine] = {}

    def _engine(self) -> Engine:
        """A forked child starts afresh, with none of its parent's connections, locks or copies.

        The process id tells, since servers that fork in C run no `os.register_at_fork` hook.
        """
        pid = os.getpid()
        if engine := self._engines.get(pid):
            return engine
        engine = Engine(self._client, self._new_runtime(), self._settings)
        engine = self._engines.setdefault(pid, engine)
        self._engines = {pid: engine}
        return engine

    def _prepare(
        self, args: tuple[Any, ...], ttl: Any, loader: Any, options: Mapping[str, Any]
    ) -> tuple[Policy, Callable[..., Any], float | None]:
        """Returns a fetch's policy, loader and deadline. Its `args` are `[ttl], [loader]`."""
        if len(args) == 2 and ttl is None and loader is None:
            ttl, loader = args
        elif len(args) == 1 and loader is None:
            loader = args[0]
        elif len(args) == 1 and ttl is None:
            ttl = args[0]
        elif args:
            raise TypeError("a fetch takes one ttl and one loader, and its options by name")
        if not callable(loader):
            raise TypeError(f"the loader must be a function, such as a lambda, not {loader!r}")
        policy = self._settings.policy_for(ttl, options)
        return policy, loader, policy.deadline()
