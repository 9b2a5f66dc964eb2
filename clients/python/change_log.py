"""The name by which programs written for 0.1.0 import `follow`."""

from cacheguard.change_log.changes import Row
from cacheguard.change_log.postgresql import follow

__all__ = ["Row", "follow"]
