"""The methods of ``df.imbalance`` that weigh rows and compare them with a reference."""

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
            ``"balanced"`` gives each class the same total weight, and makes the mean weight of a
            row 1. ``"majority"`` also gives equal totals, but gives the largest class the weight 1.
            ``"effective"`` corrects less. It uses the effective number of samples (Cui et al.,
            2019), which assumes that each further row of a class adds less information.
        beta
            The parameter of ``"effective"``, by default 0.999. Near 0, all classes get the same
            weight. Near 1, the weights approach balanced ones.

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
        """Add a weight for each row, either to balance the classes or to correct a biased sample.

        By default the weights balance the classes. With ``expected``, ``margins`` or ``reference``,
        they make the rows represent a population instead, and have a mean of 1.

        Parameters
        ----------
        target
            The column of class labels. A row with a null label gets a null weight. ``margins`` and
            ``reference`` work without a target.
        scheme, beta
            How to balance the classes, as in `class_weights`.
        expected
            The class shares that the weighted rows must have, as ``{label: share}``. Classes that
            you leave out divide the remaining share.
        margins
            The shares that the weighted rows must have in other columns, as ``{column: {level:
            share}}``. They hold among the rows that are not null in that column.
        reference
            A frame or a `Profile` of the population. The weights match the distribution of each
            feature that both sides have. They also match the class shares, if the reference has
            ``target``. With a frame, pairs of features that still differ in some slice are matched
            too. Shares that you give in ``expected`` or ``margins`` take precedence over those of
            the reference.
        features, kinds
            The columns to match to ``reference``, and how to read them, as in `features`.
        max_weight
            The largest weight allowed. A limit gives steadier estimates, but leaves some bias.
        bins
            Cut points that turn a numeric target into classes. A bin includes its upper edge, and
            ``expected`` names bins by number, from 0.
        weight
            The column of weights to start from, such as a survey's design weights. Their
            proportions are kept as far as possible. By default it is ``sample_weight``, both in
            this frame and in ``reference``. Pass ``False`` to start from equal weights.
            A column that you name also weights a reference frame that has it.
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
            The column of row weights. By default it is ``sample_weight``, both in this frame and in
            the reference. Pass ``False`` to use no weights.
            A column that you name also weights a reference frame that has it.

        Returns
        -------
        DataFrame or LazyFrame
            A row for each ``column`` that both sides have, with the largest ``distance`` first. The
            distance runs from 0 to 1. For numbers it is the Kolmogorov-Smirnov statistic, the
            largest gap between the two cumulative distributions. For categories it is the total
            variation distance, the share of rows that would have to change level. Null counts as a
            value. ``uncovered`` is the share of the reference that lies in levels or ranges where
            this frame has no rows. Weights cannot correct that part.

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

        The options are those of `differences`. The chart shows the 30 features with the largest
        distances. With weights, it shows each distance before and after weighting.

        Examples
        --------
        >>> survey = pl.DataFrame({"home": ["city", "city", "city", "village"]})
        >>> census = pl.DataFrame({"home": ["city", "village"] * 500})
        >>> weighted = survey.imbalance.with_weights(reference=census)
        >>> chart = weighted.imbalance.plot_differences(census)
        >>> [(row["rows"], round(row["distance"], 2)) for row in chart.data.values]
        [('unweighted', 0.25), ('weighted', 0.0)]
        """
