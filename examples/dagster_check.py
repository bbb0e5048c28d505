"""The gate as a Dagster asset check, which keeps a broken day from the assets after it.

It needs `pip install dagster`, and runs three nights in this process. The second is broken.
"""

import tempfile
import warnings
from pathlib import Path

import dagster as dg
import polars as pl
from etl_gate import days_of_flights, profile_of

import imbalance_plugin as imb


class Files(dg.ConfigurableResource):
    folder: str

    def path(self, name: str) -> Path:
        return Path(self.folder) / name


@dg.asset
def flights(files: Files) -> pl.DataFrame:
    return pl.read_parquet(files.path("extract.parquet"))


@dg.asset_check(asset=flights, blocking=True)
def like_past_days(files: Files, flights: pl.DataFrame) -> dg.AssetCheckResult:
    baseline, reports = imb.Profile.from_json(files.path("baseline.json")), []
    # Dagster is to stop the run, so the gate only watches, and its report says the rest.
    with warnings.catch_warnings(action="ignore", category=imb.ImbalanceWarning):
        flights.imbalance.check(
            "disrupted", reference=baseline, fail_on=[], on_report=reports.append
        )
    [report] = reports
    return dg.AssetCheckResult(
        passed=report.passed,
        description=None if report.passed else report.findings[0].message,
        metadata={"report": dg.MetadataValue.md(f"```\n{report}\n```")},
    )


@dg.asset
def baseline(files: Files, flights: pl.DataFrame) -> None:
    """Like any asset that follows the flights, this runs only if they pass."""
    past = imb.Profile.from_json(files.path("baseline.json"))
    past.update(profile_of(flights)).to_json(files.path("baseline.json"))


def main(folder):
    days = days_of_flights()
    profile_of(pl.concat(days[:56])).to_json(folder / "baseline.json")
    instance = dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}})
    for rows in (days[56], days[57].with_columns(pl.col("air_time") * 60), days[57]):
        rows.write_parquet(folder / "extract.parquet")
        result = dg.materialize_to_memory(
            [flights, like_past_days, baseline],
            resources={"files": Files(folder=str(folder))},
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            raise_on_error=False,
        )
        [check] = result.get_asset_check_evaluations()
        print("Passed." if result.success else f"Stopped. {check.description}")
        print(str(imb.Profile.from_json(folder / "baseline.json")).splitlines()[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
