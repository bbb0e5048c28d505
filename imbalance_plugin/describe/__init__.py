"""Describe a table: the sizes of its classes, charts of them, and the kinds of its columns."""
