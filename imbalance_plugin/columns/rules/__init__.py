"""Integrity constraints, which we call rules: patterns of real rows that new rows should keep.

`discovery` is the entry point. It learns each class's rules from a sample (`evidence`): the values
that one column may take (`domains`), and the relations between columns (`dependencies` and
`formulas`). `trials` tests the candidates of `dependencies`. `user_rules` checks the rules that the
user passes. `resample.repair` enforces them all.
"""
