"""Find the rows that are not independent: groups, duplicates and resampled rows.

Each *source* in ``sources/`` proposes a way to group the rows. One test, in `agreement`, asks
whether the labels within those groups agree beyond chance. `search.find_related` is the entry
point.
"""
