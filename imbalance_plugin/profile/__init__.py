"""Profiles: small summaries that stand in for a table, and the distances between two of them."""
