"""Use the installed wheel and its plugins, from outside the checkout."""

import importlib.util
import sys
from pathlib import Path

import polars as pl

import imbalance_plugin as imb
from imbalance_plugin.testing import check_strategy

package = Path(imb.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
assert importlib.util.find_spec("hooks") is None

table = pl.DataFrame({"x": range(100), "y": [0] * 80 + [1] * 20})
grown = table.imbalance.resample("y", "svm_smote", seed=0)
assert grown["y"].unique_counts().to_list() == [80, 80]

check_strategy("midpoints")
assert table.imbalance.resample("y", "midpoints", k_neighbors=1)["x"][100:].is_between(80, 99).all()
report = pl.DataFrame({"y": ["yes", "no", "?"] * 60}).imbalance.audit("y")
assert "placeholder_labels" in [finding.code for finding in report.findings]
print(imb.plugins())
