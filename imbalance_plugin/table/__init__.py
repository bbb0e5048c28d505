"""Read an input table in bounded memory, whether it is eager, lazy or on a cluster."""
