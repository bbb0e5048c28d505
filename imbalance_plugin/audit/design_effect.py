"""Moved to `imbalance_plugin.frames.design_effect`."""

from imbalance_plugin.frames.design_effect import design_effect, typical_sizes

__all__ = ["design_effect", "typical_sizes"]
