"""Draw what each strategy does to one 2-D table. Needs the extra `plot`.

python examples/gallery.py [gallery.html]

A name that ends in .png needs the package vl-convert-python.
"""

import sys

import altair as alt
import numpy as np
import polars as pl

import imbalance_plugin as imb

STYLES = {
    "majority": "#9aa5b1",
    "minority": "#c2410c",
    "new minority": "#fbbf24",
    "new majority": "#2563eb",
    "removed": "#e8ebef",
}


def two_islands():
    """A majority, and a minority with one cluster that overlaps it and one that does not."""
    rng = np.random.default_rng(1)
    points = np.vstack(
        [
            rng.normal([0, 0], [1.2, 1.0], (280, 2)),
            rng.normal([1.7, 1.2], 0.65, (36, 2)),
            rng.normal([-2.6, 3.0], 0.4, (14, 2)),
        ]
    )
    return pl.DataFrame(points, ["a", "b"]).with_columns(
        y=pl.Series(["majority"] * 280 + ["minority"] * 50)
    )


def panel(table, strategy):
    needs_weights = strategy == "local_case_control"
    after = table.imbalance.resample("y", strategy, provenance=True, reweight=needs_weights, seed=0)
    is_original = pl.col("imb_origin") == "original"
    stayed = after.filter(is_original)["imb_source"].implode()
    removed = table.filter(~pl.row_index().is_in(stayed)).with_columns(y=pl.lit("removed"))
    new = after.filter(~is_original).with_columns(y="new " + pl.col("y"))
    rows = pl.concat(part["a", "b", "y"] for part in (removed, new, after.filter(is_original)))
    sizes = "/".join(str(count) for count in after["y"].value_counts().sort("y")["count"])
    return rows.with_columns(panel=pl.lit(f"{strategy}  {sizes}"))


def gallery():
    table = two_islands()
    effect = pl.col("effect").cast(pl.Enum(["grow", "shrink", "clean", "chain"]), strict=False)
    names = imb.strategies().filter(effect.is_not_null()).sort(effect, maintain_order=True)
    before = table.with_columns(panel=pl.lit("before  280/50"))
    rows = pl.concat([before, *(panel(table, name) for name in names["name"])])
    alt.data_transformers.disable_max_rows()
    colors = alt.Scale(domain=list(STYLES), range=list(STYLES.values()))
    return (
        alt.Chart(rows.with_columns(pl.col("a", "b").round(2)), width=150, height=130)
        .mark_circle(size=14, opacity=1)
        .encode(
            x=alt.X("a", axis=None),
            y=alt.Y("b", axis=None),
            color=alt.Color("y", scale=colors, title=None, legend=alt.Legend(orient="top")),
            facet=alt.Facet(
                "panel",
                columns=6,
                title=None,
                sort=rows["panel"].unique(maintain_order=True).to_list(),
            ),
        )
    )


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "gallery.html"
    gallery().save(path)
    print(f"Wrote {path}")
