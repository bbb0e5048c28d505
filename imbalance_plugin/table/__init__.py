"""The rows of a call, in memory, lazy or on a cluster, and the passes that read them."""
