from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods
from imbalance_plugin.weights.schemes import Scheme


class WeightMethods(Methods[Frame]):
    def class_weights(
        self, target: str, *, scheme: Scheme = "balanced", beta: float | None = None
    ) -> dict[Any, float]:
        """Return the weight of each label, ready for scikit-learn's ``class_weight``.

        Parameters
        ----------
        target
            The column of class labels.
        scheme
            ``"balanced"`` gives each class the same total, and rows a mean of 1. ``"majority"``
            does the same with the largest class at 1. ``"effective"`` is gentler: it supposes
            that each further row of a class adds less.
        beta
            For ``"effective"``, by default 0.999. Near 0 all classes weigh the same, and near 1
            they are balanced.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok"] * 90 + ["fraud"] * 10})
        >>> df.imbalance.class_weights("y", scheme="majority")
        {'fraud': 9.0, 'ok': 1.0}
        """
        from imbalance_plugin.weights.run import class_weights

        return class_weights(self._frame, target, scheme=scheme, beta=beta)

    def with_weights(
        self,
        target: str,
        *,
        scheme: Scheme = "balanced",
        beta: float | None = None,
        expected: Mapping[Any, float] | None = None,
        margins: Mapping[str, Mapping[Any, float]] | None = None,
        name: str = "sample_weight",
    ) -> Frame:
        """Append a weight for each row: to balance the classes, or to match known shares.

        Parameters
        ----------
        target
            The column of class labels. Where it is null, so is the weight.
        scheme, beta
            As in `class_weights`. Unused with ``expected`` or ``margins``.
        expected
            ``{label: share}``: the class shares that the weighted rows must have. Classes that
            are left out share the remainder.
        margins
            ``{column: {level: share}}``: the shares that they must have in other columns.
        name
            The name of the new column.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1, 1]})
        >>> df.imbalance.with_weights("y", expected={0: 0.75, 1: 0.25})["sample_weight"].to_list()
        [1.5, 1.5, 0.5, 0.5]
        """
        from imbalance_plugin.weights.run import with_weights

        return with_weights(
            self._frame,
            target,
            scheme=scheme,
            beta=beta,
            expected=expected,
            margins=margins,
            name=name,
        )
