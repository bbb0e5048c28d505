from imbalance_plugin.arrays import Array

def blend(
    column: Array, sources: Array, neighbors: Array, steps: Array, made: Array, /
) -> None: ...
def can_run(form: str, /) -> bool: ...
def shortlist(
    form: str,
    candidate_terms: Array,
    candidate_codes: Array,
    query_terms: Array,
    query_codes: Array,
    mismatch: float,
    growth: float,
    slack: Array,
    least: Array,
    limits: Array,
    /,
) -> bytes: ...
