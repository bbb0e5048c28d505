"""Change class sizes: check the request, let a strategy decide, and build the rows."""
