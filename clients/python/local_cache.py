"""Keeps the import line of 0.1.0 working. New programs import from `cacheguard`."""

from cacheguard import LocalCache

__all__ = ["LocalCache"]
