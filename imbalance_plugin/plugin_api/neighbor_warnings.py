"""The warnings for a class whose rows have too few distinct neighbors to interpolate between."""

from imbalance_plugin.errors import counted


def too_few_rows(name: str, count: int, k_neighbors: int) -> tuple[str, str]:
    """Return the code and message of the warning for a class that lacks neighbors."""
    if count == 1:
        return "copied_rows", (
            f"{name} has 1 row and so no neighbor; its new rows are copies. Collect more rows."
        )
    used = "1 neighbor was" if count == 2 else f"{count - 1} neighbors were"
    return "few_neighbors", (
        f"{name} has {counted(count)}, too few for k_neighbors={k_neighbors}, so {used} used. "
        f"Collect more rows, or pass k_neighbors={count - 1}."
    )


def only_duplicates(name: str, count: int) -> tuple[str, str]:
    """Return the code and message of the warning for a class whose neighbors are duplicates."""
    return "copied_rows", (
        f"{name} has {counted(count)}, each with the same features as its neighbors, so its new "
        "rows are copies. Add features that tell the rows apart, or use oversample."
    )
