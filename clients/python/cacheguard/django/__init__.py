"""A cache backend for Django, and a decorator on it."""

from ._backend import CacheguardCache
from ._decorator import cached

__all__ = ["CacheguardCache", "cached"]
