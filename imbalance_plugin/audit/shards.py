"""Moved to `imbalance_plugin.frames.shards`."""

from imbalance_plugin.frames.shards import shards

__all__ = ["shards"]
