"""Judge the periods of a table by the periods before them.

A `statistic.Statistic` says how to measure one figure and how to word it. `measure.py` measures
them all in each period, and `history.py` keeps the figures. `limits.py` is the one rule that says
which figures are usual, and `violations.py` applies it to the periods that `delivery.py` finds in a
table. `causes.py` tells causes from their effects, and `messages.py` puts them into words.
"""
