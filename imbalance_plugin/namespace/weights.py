from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import altair as alt

    from imbalance_plugin.columns.bins import CutPoints
    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.row_weights import WeightOption
    from imbalance_plugin.profile.profile import Profile
    from imbalance_plugin.weights.schemes import Scheme


class WeightMethods(Methods[Frame]):
    @forwards("weights.run")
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

    @forwards("weights.run")
    def with_weights(
        self,
        target: str | None = None,
        *,
        scheme: Scheme = "balanced",
        beta: float | None = None,
        expected: Mapping[Any, float] | None = None,
        margins: Mapping[str, Mapping[Any, float]] | None = None,
        reference: Profile | AnyFrame | None = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        max_weight: float | None = None,
        bins: CutPoints | None = None,
        weight: WeightOption = None,
        name: str = "sample_weight",
    ) -> Frame:
        """Append a weight for each row: to balance the classes, or to correct a biased sample.

        With ``expected``, ``margins`` or ``reference``, the weights have a mean of 1 and make the
        rows stand for a population. The classes are then not balanced.

        Parameters
        ----------
        target
            The column of class labels. Where it is null, so is the weight. ``margins`` and
            ``reference`` need none.
        scheme, beta
            How to balance the classes, as in `class_weights`.
        expected
            ``{label: share}``: the class shares that the weighted rows must have. Classes that
            are left out share the remainder.
        margins
            ``{column: {level: share}}``: the shares that they must have in other columns.
        reference
            A frame or a `Profile` of the population. The features that both sides have come to
            look like its own, and so do the class shares if it holds ``target``. With a frame,
            pairs of features that still differ in some slice are matched too. Where
            ``expected`` or ``margins`` gives the shares of a column, those count instead.
        features, kinds
            The columns to match to ``reference``, and how to read them, as in `features`.
        max_weight
            The largest weight allowed. A limit gives steadier estimates, but leaves some bias.
        bins
            Cut points that make classes of a numeric target. A bin holds its upper edge, and
            ``expected`` names bins by number, from 0.
        weight
            The weights to start from, such as a survey's, which keep their proportions as far as
            they can. By default ``sample_weight``, which a ``reference`` may have too. ``False``
            uses none.
        name
            The name of the new column. It replaces an earlier ``sample_weight``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1, 1]})
        >>> weighted = df.imbalance.with_weights("y", expected={0: 0.75, 1: 0.25})
        >>> weighted["sample_weight"].round(2).to_list()
        [1.5, 1.5, 0.5, 0.5]
        >>> survey = pl.DataFrame({"home": ["city", "city", "city", "village"]})
        >>> census = pl.DataFrame({"home": ["city", "village"] * 500})
        >>> survey.imbalance.with_weights(reference=census)["sample_weight"].round(1).to_list()
        [0.7, 0.7, 0.7, 2.0]
        """

    @forwards("weights.differences")
    def differences(
        self,
        reference: Profile | AnyFrame,
        *,
        features: Features | None = None,
        kinds: Kinds | None = None,
        weight: WeightOption = None,
    ) -> Frame:
        """Measure how far each feature is from the same feature of a reference.

        Parameters
        ----------
        reference
            A frame or a `Profile` of the population.
        features, kinds
            The columns to compare, and how to read them, as in `features`.
        weight
            The column of row weights. By default ``sample_weight``, here and in the reference.
            ``False`` uses none.

        Returns
        -------
        DataFrame or LazyFrame
            A row for each ``column`` that both sides have, furthest first. ``distance`` runs from
            0 to 1. For numbers it is the largest gap between the cumulative shares, and for
            categories the share of rows that would have to change level. Null counts as a value.
            ``uncovered`` is the share of the reference in levels, or beyond the range, where this
            frame has no row. No weight can mend that part.

        Examples
        --------
        >>> survey = pl.DataFrame({"home": ["city", "city", "city", "village"]})
        >>> census = pl.DataFrame({"home": ["city", "city", "village", "farm"] * 500})
        >>> survey.imbalance.differences(census).rows()
        [('home', 0.25, 0.25)]
        """

    @forwards("weights.differences")
    def plot_differences(
        self,
        reference: Profile | AnyFrame,
        *,
        features: Features | None = None,
        kinds: Kinds | None = None,
        weight: WeightOption = None,
    ) -> alt.LayerChart:
        """Draw each feature's distance from a reference. This needs the ``plot`` extra.

        The options are those of `differences`. With weights, the chart shows each distance
        before and after weighting. It holds the 30 furthest features.

        Examples
        --------
        >>> survey = pl.DataFrame({"home": ["city", "city", "city", "village"]})
        >>> census = pl.DataFrame({"home": ["city", "village"] * 500})
        >>> weighted = survey.imbalance.with_weights(reference=census)
        >>> chart = weighted.imbalance.plot_differences(census)
        >>> [(row["rows"], round(row["distance"], 2)) for row in chart.data.values]
        [('unweighted', 0.25), ('weighted', 0.0)]
        """
