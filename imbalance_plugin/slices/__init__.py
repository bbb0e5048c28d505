"""Find slices: conditions on one or two columns under which a marker is unusually common or rare.

The field calls this subgroup discovery. `search.find_slices` is the one search. It takes rows in
memory, each marked or not, which `samples.py` draws from a table or from a table and its reference.
"""
