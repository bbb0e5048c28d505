"""A plugin with one strategy and one check. Copy this folder, and rename what you keep."""

from collections.abc import Iterator
from dataclasses import dataclass

import imbalance_plugin as imb


@dataclass(kw_only=True)
class Midpoints(imb.Strategy):
    """Add rows halfway between neighbors of one class."""

    effect = "grow"
    needs = "grown"  # Only the growing classes are held, so it streams and runs on Dask.

    k_neighbors: int = 5

    def edits(self, task: imb.Task) -> Iterator[imb.Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            neighbors = imb.class_neighbors(task, code, self.k_neighbors)
            for chosen in task.spread(len(rows), gain):
                if neighbors.size:
                    picks = task.rng.integers(neighbors.shape[1], size=len(chosen))
                    yield imb.Blend(rows[chosen], neighbors[chosen, picks], step=0.5)
                else:  # A class of one row. `class_neighbors` has warned of it.
                    yield imb.Copy(rows[chosen])


class PlaceholderLabels(imb.Check):
    """Find labels that stand for a missing value."""

    counts_only = True

    def findings(self, subject: imb.Subject) -> Iterator[imb.Finding]:
        for label, count in subject.tally.select("label", "count").iter_rows():
            if str(label).strip().lower() in ("", "?", "n/a", "unknown"):
                yield imb.Finding(
                    column=subject.target,
                    message=f"The label {label!r} of {count:,} rows looks like a missing value.",
                    remedy=f"Make it null: pl.col({subject.target!r}).replace({label!r}, None).",
                    evidence={"label": label, "rows": count},
                )


@imb.hookimpl
def imbalance_strategies() -> dict[str, type[imb.Strategy]]:
    return {"midpoints": Midpoints}


@imb.hookimpl
def imbalance_checks() -> dict[str, type[imb.Check]]:
    return {"placeholder_labels": PlaceholderLabels}
