"""Over- and undersampling: check the request, let a strategy decide, and build the rows.

`run` is the entry point, and `plan` shows the steps in order. These terms recur:

- A *stratum* is the rows of one class in one ``by`` group. Its rows with a null label are another.
- An *edit* is what a strategy yields: keep, copy, interpolate or shift some rows.
- A *recipe* is the record of one new row, which is built later from its *parents*.
- The *held* rows are those that are read into memory, because the strategy needs their values.
- A *piece* is one partition of a table. Only a table on Dask has more than one.
"""
