"""The ``imbalance`` namespace: signatures and docstrings, one file for each capability.

Each method only forwards. It imports its capability when called, so that importing the package
costs next to nothing.
"""

from __future__ import annotations

import polars as pl

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.audit import AuditMethods
from imbalance_plugin.namespace.compare import CompareMethods
from imbalance_plugin.namespace.describe import DescribeMethods
from imbalance_plugin.namespace.expressions import ImbalanceExpr
from imbalance_plugin.namespace.metrics import MetricMethods
from imbalance_plugin.namespace.resample import ResampleMethods
from imbalance_plugin.namespace.sampling import SamplingMethods
from imbalance_plugin.namespace.slices import SliceMethods
from imbalance_plugin.namespace.split import SplitMethods
from imbalance_plugin.namespace.weights import WeightMethods


class Imbalance(
    DescribeMethods[Frame],
    AuditMethods[Frame],
    SliceMethods[Frame],
    ResampleMethods[Frame],
    SplitMethods[Frame],
    SamplingMethods[Frame],
    WeightMethods[Frame],
    MetricMethods[Frame],
    CompareMethods[Frame],
):
    """The methods of ``df.imbalance`` and ``lf.imbalance``.

    Type checkers cannot see a namespace that is added at run time. ``imb.Imbalance(df)`` and
    ``df.pipe(imb.Imbalance)`` give the same methods, fully typed, and keep the frame's kind.
    """


# A property, since Polars' own decorators cache the namespace on the frame. That cycle would keep
# a deleted frame in memory until the garbage collector runs.
for _owner in (pl.DataFrame, pl.LazyFrame):
    _owner.imbalance = property(Imbalance)  # type: ignore[union-attr]
pl.Expr.imbalance = property(ImbalanceExpr)  # type: ignore[attr-defined]
