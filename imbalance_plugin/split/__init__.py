"""Divide rows into parts that keep the class shares and cannot overlap.

Every method works in the same two stages. `assignment.assign` merges small summaries of the
batches into a *rule*. The rule, which can be pickled, then gives the part of each row of a batch.
"""
