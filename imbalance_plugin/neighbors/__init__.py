"""The nearest-neighbor search that every strategy and check uses.

`encoding.py` turns columns into the `Points` of `points.py`, which defines the distance.
`search.py` is the entry, and chooses a method: brute force (`tiles.py`), a k-d tree (`tree.py`) or
approximate search (`partitions.py`). Brute force estimates distances (`estimates.py`), keeps the
promising candidates (`shortlist.py`), and ranks those exactly (`ranking.py`). `small_groups.py`
searches thousands of tiny groups at once.
"""
