"""Compare each new period of a table with the periods before it, as a control chart does.

A `statistic.Statistic` says how to measure one figure, such as a share of nulls, and how to
describe it. `measure.py` measures all statistics in each period, and `history.py` stores the
figures. `limits.py` computes their control limits. `delivery.py` finds the periods in a new table,
and `violations.py` checks them against the limits. `causes.py` separates causes from their effects,
and `messages.py` writes the messages.
"""
