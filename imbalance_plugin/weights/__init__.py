"""Weigh rows, by their class or so that a sample stands for its population."""
