"""Measure predictions and scores, and choose thresholds."""
