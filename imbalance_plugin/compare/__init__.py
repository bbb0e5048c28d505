"""Cross-validate remedies, and say which one really helps."""
