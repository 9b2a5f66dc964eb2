"""Hooks into a framework where it has no event, without importing one that is not in use."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[..., Any]


def around(owner: object, *names: str) -> Callable[[Hook], Hook]:
    """Replaces methods with the decorated function, which gets the original first."""

    def install(hook: Hook) -> Hook:
        for name in names:
            setattr(owner, name, _hooked(hook, getattr(owner, name)))
        return hook

    return install


def _hooked(hook: Hook, original: Hook) -> Hook:
    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    return hooked


def once_imported(name: str, then: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        then(import_module(name))  # It waits, if another thread is still importing the module.
    else:
        sys.meta_path.insert(0, _Finder(name, then))


class _Finder:
    """Lets the other finders find one module, and calls back when it has been executed."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name: str | None = name
        self._then = then

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                around(spec.loader, "exec_module")(self._execute)
                return spec
        return None

    def _execute(self, execute: Hook, module: ModuleType) -> None:
        execute(module)
        if module.__name__ == self._name:  # A loader may serve many modules.
            self._name = None
            self._then(module)
