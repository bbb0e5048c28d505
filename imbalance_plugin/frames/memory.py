"""Refuse work that cannot fit in memory, before the system kills the process for it."""

from __future__ import annotations

import os

from imbalance_plugin.errors import ImbalanceError


def require_memory(needed_bytes: float, what: str, remedy: str) -> None:
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed_bytes > memory:
        raise ImbalanceError(
            f"{what} would take about {needed_bytes / 1e9:,.0f} GB of memory, and this machine "
            f"has {memory / 1e9:,.0f} GB. {remedy}"
        )
