"""Type inference: what each column of a table is, decided once and shared by every method.

The values decide, and a column's name can only propose. No code outside this package looks at the
words in a name. `inference.infer_schema` is the entry point.
"""
