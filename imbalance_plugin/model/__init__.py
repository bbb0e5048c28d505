"""Remedies that change the model or the measure, and `compare` to choose among them."""
