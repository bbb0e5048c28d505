"""Run Evidently's default drift tests on the nights that `gate.py` has written to a folder."""

import json
import os
import sys
import warnings
from pathlib import Path

os.environ["DO_NOT_TRACK"] = "1"

import evidently
import pandas as pd
from evidently.presets import DataDriftPreset

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])


def read(path):
    return pd.read_parquet(path).astype({"date": "datetime64[ns]"})


reference = read(folder / "reference")
print(json.dumps(evidently.__version__))
for night in sorted(folder.glob("*.parquet")):
    result = evidently.Report([DataDriftPreset()], include_tests=True).run(read(night), reference)
    whole, *columns = (test["status"] == "FAIL" for test in result.dict()["tests"])
    print(json.dumps({"table": whole, "column": any(columns)}), flush=True)
