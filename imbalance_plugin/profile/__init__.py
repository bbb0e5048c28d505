"""A small summary of a table that stands in for its rows, and how far another is from it."""
