"""Measure class imbalance. Everything here is a plain Polars query."""
