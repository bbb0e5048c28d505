"""Use the installed wheel and its plugins, from outside the checkout."""

import importlib.util
import sys
from pathlib import Path

import polars as pl

import imbalance_plugin as imb

package = Path(imb.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
assert importlib.util.find_spec("hooks") is None

table = pl.DataFrame({"x": range(100), "y": [0] * 80 + [1] * 20})
grown = table.imbalance.resample("y", "svm_smote", seed=0)
assert grown["y"].unique_counts().to_list() == [80, 80]
print(imb.plugins())
