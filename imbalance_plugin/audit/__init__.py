"""Find what is wrong with a table, say how sure that is, and stop a pipeline on it."""
