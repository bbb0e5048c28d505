"""The result of `compare`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data
from imbalance_plugin.columns.labels import label_column
from imbalance_plugin.columns.row_weights import WeightOption
from imbalance_plugin.compare.rows import usable_rows
from imbalance_plugin.errors import Caller, ImbalanceError, allow, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.options import one_of
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.related.resampled import by_anything, refuse_to_split
from imbalance_plugin.table.names import collected, series
from imbalance_plugin.table.table import other_frame

if TYPE_CHECKING:
    from altair import LayerChart

    from imbalance_plugin.arrays import Floats
    from imbalance_plugin.estimators.tuned_classifier import TunedClassifier
    from imbalance_plugin.metrics.thresholds import Cost, ThresholdMetric

_WIDTH = 100  # Characters in a line of the printout, as in our code.

_VERDICTS = {"better": "#1b7837", "unclear": "#808080", "worse": "#c2410c"}
_METRIC_NAMES = {"roc_auc": "ROC AUC", "f1": "F1", "brier": "Brier score"}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. Print it to see the possible leaks, the scores and the advice.

    Attributes
    ----------
    table
        A row for each ``model`` and ``remedy``, best first, with its mean scores, the ``seconds``
        that it took and the number of ``folds`` that it ran. Candidates that were dropped early
        come last. ``gain`` is the improvement in ``metric`` over the model named in ``against``
        with no remedy, on the same folds. ``gain_low``, ``gain_high`` and ``p_value`` are corrected
        for the overlap of the folds and for the number of candidates. A dropped candidate has none
        of the three. ``error`` says why a candidate failed, and ``warning`` holds its first
        warning.
    advice
        The conclusion, in a few sentences.
    winner
        The ``(model, remedy)`` to use. It is the simplest candidate that no other one clearly
        beats.
    leaks
        The audit's findings that may be leaks, which would make every score too good.
    metric
        The column of the table that decides the winner.
    """

    table: pl.DataFrame
    advice: str
    winner: tuple[str, str] | None
    leaks: tuple[Finding, ...]
    metric: str
    _models: Mapping[tuple[str, str], TunedClassifier]
    # Pickles of earlier releases need these defaults.
    _training: tuple[Any, ...] | None = None  # The arguments of a model's fit.
    _about_rows: tuple[str, ...] = ()
    _weight: WeightOption = None
    _predictions: Callable[[], pl.DataFrame] | None = None
    _held_out: Callable[[tuple[str, str]], Floats | None] | None = None
    _importances: pl.DataFrame | None = None

    @property
    def importances(self) -> pl.DataFrame:
        """The permutation ``importance`` of each ``column`` that the winner uses, largest first.

        A column's importance is how much worse the winner's held-out ``metric`` gets when that
        column is shuffled. Columns that hold the same information share their importance, and a
        value near 0 may be noise of either sign.

        Examples
        --------
        >>> x = pl.int_range(300, eager=True).sqrt()
        >>> df = pl.DataFrame({"z": [1.5, 2.5] * 150, "x": x, "y": x > 15.5})
        >>> result = df.imbalance.compare("y", model="logistic_regression", candidates=[])
        >>> result.importances["column"].to_list()
        ['x', 'z']
        """
        if self._importances is None:
            raise ImbalanceError(
                "This comparison was pickled by a version that had no importances. Run compare "
                "again."
            )
        return self._importances

    @property
    def predictions(self) -> pl.DataFrame:
        """The held-out scores, with a row for each input row and each candidate.

        The columns are the number of the input ``row``, the ``model``, the ``remedy``, the
        ``fold``, the ``score`` of the positive class, the ``prediction`` and the target. With more
        than two classes, each has a column such as ``score_cat`` instead of ``score``. The fold and
        the scores are null where a candidate was not tested on a row.

        If the rows have weights, they are in ``sample_weight``. If some rows are related,
        ``imb_group`` numbers their groups, and the intervals of the metrics allow for them. If the
        positive class is not 1 or True, ``imb_positive`` names it, and the metrics read that too.

        The scores are calibrated in the same way as those of `fit`. At a threshold that you choose
        on them, the fitted model flags about the same share of similar rows. Its recall is often
        higher with ``time=``, since the early folds learn from few rows. The ``min_recall`` of
        `fit` allows for that.

        Examples
        --------
        >>> df = pl.DataFrame({"x": range(300), "y": [0] * 240 + [1] * 60})
        >>> result = df.imbalance.compare("y", model="logistic_regression", candidates=["smote"])
        >>> figures = result.predictions.imbalance.metrics("y", score="score", by="remedy")
        >>> figures.select("remedy", pl.col("roc_auc").round(2)).rows()
        [('none', 1.0), ('smote', 1.0)]
        """
        if self._predictions is None:
            raise ImbalanceError(
                "A comparison that was pickled holds no predictions. Save them yourself first, as "
                "with .predictions.write_parquet(path)."
            )
        return self._predictions()

    def fit(
        self,
        model: str | None = None,
        remedy: str | None = None,
        *,
        calibrate: bool = True,
        rows: AnyFrame | None = None,
        metric: ThresholdMetric | None = None,
        beta: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        costs: Mapping[str, Cost] | None = None,
        budget: float | None = None,
        confidence: float | None = None,
    ) -> TunedClassifier:
        """Train the winner on all rows, or else the ``model`` or ``remedy`` that you name.

        The result is a scikit-learn classifier that can be pickled. It predicts from a raw Polars,
        pandas or Arrow table, at the ``threshold_`` that it tuned for the class ``positive``. Its
        ``profile_`` describes the training rows, for ``check(reference=model.profile_)``.

        Parameters
        ----------
        model, remedy
            A row of the table, by default the winner's.
        calibrate
            Whether to calibrate ``predict_proba`` on held-out rows. Without calibration, a remedy
            inflates the probabilities of the rare classes.
        rows
            The frame to train on. By default it is the one that was compared. A comparison that was
            pickled holds no rows, so you must then pass them.
        metric, beta, min_recall, min_precision, costs, budget, confidence
            The goal for which the threshold is chosen on held-out scores, as in `best_threshold`.
            Give ``budget`` as a fraction, because an int would be a number of training rows. With
            more than two classes there is no threshold, and you can pass only ``metric``, as
            ``"f1"`` or ``"balanced_accuracy"``.

        Examples
        --------
        >>> df = pl.DataFrame({"x": range(300), "y": [0] * 240 + [1] * 60})
        >>> result = df.imbalance.compare("y", model="logistic_regression", candidates=[])
        >>> model = result.fit(budget=0.1)
        >>> model.predict(pl.DataFrame({"x": [250, 295]})).tolist()
        [0, 1]
        """
        from sklearn import base

        one_of("calibrate", calibrate, [True, False])
        if not (isinstance(model, str | None) and isinstance(remedy, str | None)):
            raise ImbalanceError(
                "model= and remedy= must be names from the comparison's table. To train on "
                "another frame, pass it as rows=."
            )
        if self.winner is None:
            raise ImbalanceError(f"There is no winner to fit. {self.advice}")
        model = model or self.winner[0]
        remedies = [each for name, each in self._models if name == model]
        if remedy is None and remedies:
            remedy = self.winner[1] if model == self.winner[0] else remedies[0]
        if remedy is None or remedy not in remedies:
            raise ImbalanceError(
                f"{model!r} with {remedy!r} was not compared. Choose from "
                f"{listed(self._models, most=30)}."
            )
        fresh: TunedClassifier = base.clone(self._models[model, remedy])
        limits = {"min_recall": min_recall, "min_precision": min_precision, "budget": budget}
        options = {"metric": metric, "beta": beta, "costs": costs, "confidence": confidence}
        goal = {name: value for name, value in (options | limits).items() if value is not None}
        fresh.set_params(calibrate=calibrate, **_decision(fresh, goal))
        if rows is not None:
            frame = collected(other_frame("rows", rows))
            target = label_column(frame.schema, fresh.target)
            with allow(*fresh._allowed):
                refuse_to_split(Caller.find(), by_anything(rows, frame, target))
                frame, _, weights = usable_rows(frame, target, self._weight, Caller.find())
            return fresh.fit(frame, series(frame, target).to_numpy(), weights)
        if self._training is None:
            raise ImbalanceError(
                "A comparison that was pickled holds no rows. Pass the training frame as rows=."
            )
        if self._held_out is None:  # Pickles of 0.1.0 and 0.2.0 have rows, and no scores.
            return fresh.fit(*self._training)
        frame, labels, weights = self._training
        return fresh.fit_rows(frame, labels, weights, self._held_out((model, remedy)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_training": None, "_predictions": None, "_held_out": None}

    def plot(self) -> LayerChart:
        """Draw each candidate's gain over doing nothing, with its interval.

        Examples
        --------
        >>> df = pl.DataFrame({"x": range(300), "y": [0] * 240 + [1] * 60})
        >>> result = df.imbalance.compare("y", model="logistic_regression", candidates=["smote"])
        >>> chart = result.plot()
        """
        return plot_gains(self.table, self.metric)

    def __repr__(self) -> str:
        last_with = {leak.remedy: leak for leak in self.leaks}  # A shared remedy is said once.
        leaks = [
            f"Is this a leak? {leak.message} {leak.remedy * (last_with[leak.remedy] is leak)}"
            for leak in self.leaks
        ]
        return "\n\n".join(
            part
            for part in (
                _wrapped(leaks),
                self._scores(),
                _wrapped([*self._about_rows, *self._notes()]),
                _wrapped([self.advice]),
            )
            if part
        )

    def _scores(self) -> str:
        shown = dict.fromkeys(
            [self.metric, "average_precision", "balanced_accuracy", "f1", "brier"]
        )
        gains = [_gain(*row) for row in self.table["gain", "gain_low", "gain_high"].iter_rows()]
        # Pickles up to 0.3.0 have no column of folds.
        some_dropped = "folds" in self.table.columns and self.table["folds"].n_unique() > 1
        folds = ["folds"] if some_dropped else []
        table = self.table.select("model", "remedy", *shown, *folds, pl.Series("gain", gains))
        with pl.Config(
            tbl_formatting="NOTHING",
            tbl_rows=-1,
            tbl_cols=-1,
            tbl_width_chars=-1,
            fmt_str_lengths=_WIDTH,
            float_precision=3,
            tbl_hide_dataframe_shape=True,
            tbl_hide_column_data_types=True,
            tbl_cell_numeric_alignment="RIGHT",
        ):
            return "\n".join(line.rstrip() for line in str(table).splitlines())

    def _notes(self) -> list[str]:
        """List each error and warning once, with the candidates that gave it."""
        return [
            f"{kind.capitalize()} from {', '.join(names)}: {text}"
            for kind in ("error", "warning")
            for text, names in self.table.drop_nulls(kind)
            .group_by(kind, maintain_order=True)
            .agg(pl.concat_str("model", "remedy", separator="/"))
            .iter_rows()
        ]


def _decision(model: TunedClassifier, goal: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that make a model tune its decision for these options."""
    if model.positive is not None:
        return {"goal": goal or None}
    if others := [f"{name}=" for name in goal if name != "metric"]:
        raise ImbalanceError(
            f"{others[0]} chooses a threshold, which takes two classes. Compare one class against "
            "the rest, or pass only metric='f1' or metric='balanced_accuracy'."
        )
    if goal:
        one_of("metric", goal["metric"], ["f1", "balanced_accuracy"])
    return dict(goal)


def _gain(gain: float | None, low: float | None, high: float | None) -> str:
    if gain is None:
        return ""
    return f"{gain:+.3f} (dropped)" if low is None else f"{gain:+.3f} ({low:+.3f} to {high:+.3f})"


def _wrapped(paragraphs: list[str]) -> str:
    return "\n".join(textwrap.fill(paragraph, _WIDTH) for paragraph in paragraphs)


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))


def plot_gains(table: pl.DataFrame, metric: str) -> LayerChart:
    alt = altair()
    better, worse = pl.col("gain_low") > 0, pl.col("gain_high") < 0
    gains = (
        table.drop_nulls("gain")
        .sort("gain", descending=True)
        .select(
            "against",
            "gain",
            "gain_low",
            "gain_high",
            candidate=pl.concat_str("model", "remedy", separator=" / "),
            verdict=pl.when(better)
            .then(pl.lit("better"))
            .when(worse)
            .then(pl.lit("worse"))
            .otherwise(pl.lit("unclear")),
        )
    )
    colors = alt.Scale(domain=list(_VERDICTS), range=list(_VERDICTS.values()))
    rows = alt.Chart(chart_data(gains)).encode(
        y=alt.Y("candidate:N", sort=None, title=None).axis(labelLimit=320),
        color=alt.Color("verdict:N", scale=colors, title=None),
        tooltip=["candidate:N", "against:N", alt.Tooltip("gain:Q", format="+.3f")],
    )
    title = f"Gain in {metric_name(metric)} over doing nothing, with 95% intervals"
    chart = alt.layer(
        alt.Chart(chart_data(pl.DataFrame({"gain": [0]})))
        .mark_rule()
        .encode(x=alt.X("gain:Q", title=title)),
        rows.mark_rule(size=2).encode(x=alt.X("gain_low:Q", title=title), x2="gain_high:Q"),
        rows.mark_circle(size=70, opacity=1).encode(x=alt.X("gain:Q", title=title)),
    )
    return cast("LayerChart", chart.properties(width=400))
