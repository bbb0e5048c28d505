"""The rules that the rows of a table obey, and that new rows must obey too."""
