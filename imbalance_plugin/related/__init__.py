"""Rows that belong together, and must not stand on both sides of a split."""
