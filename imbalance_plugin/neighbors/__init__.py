"""The one nearest-neighbor search that every strategy and check uses."""
