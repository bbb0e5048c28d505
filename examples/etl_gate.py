"""A nightly job that publishes a table only if it looks like the saved baseline.

The job runs for four nights on made-up payments, with the options in etl_gate.toml. On the second
night the amounts come in cents, on the third a column is gone, and on the fourth fraud has doubled.
Each time, the table of the first night stays in place. Every night leaves a report.
"""

import tempfile
import tomllib
from pathlib import Path

import numpy as np
import polars as pl

import imbalance_plugin as imb

OPTIONS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def save_baseline(history, baseline):
    """Run this once, on rows that you trust. The nightly job never needs those rows again."""
    history.imbalance.profile(OPTIONS["target"], **OPTIONS["profile"]).to_json(baseline)


def nightly_job(extract, baseline, published, reports):
    """Return whether the table was published. A scheduler would take that as the exit status."""

    def keep(report):
        report.to_json(reports / f"{extract.stem}.json")
        report.to_html(reports / f"{extract.stem}.html")

    query = pl.scan_parquet(extract).imbalance.check(
        OPTIONS["target"],
        reference=imb.Profile.from_json(baseline),
        on_report=keep,
        **OPTIONS["check"],
    )
    try:
        query.sink_parquet(published)
    except imb.CheckError as error:
        print(error)
        return False
    return True


def payments(night, fraud_rate=0.005, rows=100_000):
    rng = np.random.default_rng(night)
    return pl.DataFrame(
        {
            "batch_id": night,
            "country": rng.choice(["FR", "DE", "PL"], rows, p=[0.5, 0.3, 0.2]),
            "amount": rng.lognormal(3, size=rows).round(2),
            "items": 1 + rng.poisson(2, rows),
            "fraud": rng.random(rows) < fraud_rate,
        }
    )


def main(folder):
    baseline, published = folder / "baseline.json", folder / "payments.parquet"
    save_baseline(payments(0), baseline)
    nights = [
        payments(1),
        payments(2).with_columns(pl.col("amount") * 100),
        payments(3).drop("items"),
        payments(4, fraud_rate=0.01),
    ]
    for night, rows in enumerate(nights, start=1):
        extract = folder / f"night{night}.parquet"
        rows.write_parquet(extract)
        print(f"Night {night}")
        outcome = "Published" if nightly_job(extract, baseline, published, folder) else "Stopped"
        print(f"{outcome}. Readers see the rows of night {pl.read_parquet(published)[0, 0]}.\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
