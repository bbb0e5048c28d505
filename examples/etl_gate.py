"""A nightly job that publishes a table only if its labels look right.

The job runs for three nights on made-up payments. On the second, fraud has doubled, and on the
third an export has lost it altogether. Both times, the table of the first night stays in place.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import imbalance_plugin as imb

FRAUD_RATE = 0.005


def nightly_job(extract, published, reports):
    """Return whether the table was published. A scheduler would take that as the exit status."""
    query = (
        pl.scan_parquet(extract)
        .filter(pl.col("amount") > 0)
        .imbalance.check(
            "label",
            classes=["ok", "fraud"],
            expected={"fraud": FRAUD_RATE},
            min_count=100,
            fail_on=["prevalence_mismatch"],
        )
        .with_columns(is_fraud=pl.col("label") == "fraud")
    )
    try:
        query.sink_parquet(published)
    except imb.CheckError as error:
        error.report.to_json(reports / f"{extract.stem}.json")
        error.report.to_html(reports / f"{extract.stem}.html")
        print(error)
        return False
    return True


def write_extract(path, night, fraud_rate, rows=100_000):
    rng = np.random.default_rng(night)
    label = np.where(rng.random(rows) < fraud_rate, "fraud", "ok")
    amount = rng.lognormal(3, size=rows).round(2)
    pl.DataFrame({"night": night, "amount": amount, "label": label}).write_parquet(path)


def main(folder):
    published = folder / "payments.parquet"
    for night, fraud_rate in enumerate([FRAUD_RATE, 2 * FRAUD_RATE, 0], start=1):
        extract = folder / f"night{night}.parquet"
        write_extract(extract, night, fraud_rate)
        print(f"Night {night}")
        outcome = "Published" if nightly_job(extract, published, folder) else "Stopped"
        print(f"{outcome}. Readers see the rows of night {pl.read_parquet(published)[0, 0]}.\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
