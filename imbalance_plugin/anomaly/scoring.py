"""Run ``with_anomaly_score``: fit a detector on a sample of the majority class, and score rows.

A detector gives lower scores to the rows that it was fitted on. So when the training rows
themselves are scored, they are cross-fitted: each is scored by a detector that did not see its
fold.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.encoding import DetectorEncoder, require_like
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.columns.texts import check_numbers_as_text
from imbalance_plugin.errors import (
    Caller,
    ImbalanceError,
    PluginError,
    counted,
    listed,
    quoted,
)
from imbalance_plugin.lazy import AnyFrame, Frame, batches, by_position, step_name
from imbalance_plugin.log import log_step
from imbalance_plugin.options import fixed_seed, random_stream
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.detector import Detector
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.settings import INNER_FOLDS
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import new_column
from imbalance_plugin.table.samples import sample_strata
from imbalance_plugin.table.strata import Strata, count_strata
from imbalance_plugin.table.table import FrameTable, other_frame

# Bounds the time and memory of a fit. The built-in detectors gain little from more rows.
MOST_NORMAL_ROWS = 100_000
# A judgement: with fewer normal rows, holding some out would cost more than the bias it removes.
FEWEST_TO_DIVIDE = 20
# Rows scored at a time, to bound memory. It affects only the last bits of a score.
_BLOCK_ROWS = 2**15


def with_anomaly_score(
    frame: Frame,
    target: str,
    detector: str | Detector,
    *,
    fit_on: AnyFrame | None,
    features: Features | None,
    kinds: Kinds | None,
    name: str,
    seed: int | None,
    **options: Any,
) -> Frame:
    fit_on = None if fit_on is None or fit_on is frame else other_frame("fit_on", fit_on)
    training = frame if fit_on is None else fit_on
    schema, known = frame.collect_schema(), training.collect_schema()
    target = labels.label_column(known, target)
    name = new_column(schema, name)
    # An embedding that only fit_on has cannot be scored, so it is a feature only if it is named.
    absent = [column for column in known if known[column] == pl.Array and column not in schema]
    choice = FeatureChoice.checked(
        known, target=target, features=features, kinds=kinds, excluded=absent
    )
    require_features(choice.candidates)
    require_like(schema, pl.Schema({column: known[column] for column in choice.candidates}))
    request = _Scoring(
        target,
        choice,
        chosen_detector(detector, options),
        name,
        fixed_seed(seed),
        Caller.find(),
    )
    if isinstance(frame, pl.LazyFrame):
        result = pl.Schema({**schema, name: pl.Float64()})
        step = step_name("with_anomaly_score", target, request.seed)
        return row_step(step, result, _plan, frame, fit_on, request)
    return frame.hstack([pl.Series(name, _scores(request.fit(frame, fit_on), frame, 0))])


def chosen_detector(detector: object, options: Mapping[str, Any]) -> Detector:
    """Return the detector that a name or an object stands for."""
    if isinstance(detector, str):
        made = registry.create("detector", detector, options)
        if not isinstance(made, Detector):
            raise PluginError(f"The factory of {detector!r} gave {made!r}, not an imb.Detector.")
        return made
    if not isinstance(detector, Detector):
        raise ImbalanceError(
            f"detector must be an imb.Detector object or one of "
            f"{listed(registry.factories('detector'))}; got {detector!r}."
        )
    if options:
        raise ImbalanceError(
            f"A detector object has its options already, so {listed(options)} cannot be applied. "
            "Pass them when you create it."
        )
    return detector


class Scorer:
    """A detector that has learned from the features of normal rows."""

    def __init__(
        self,
        detector: Detector,
        normal: pl.DataFrame,
        categories: Collection[str],
        rng: np.random.Generator,
    ) -> None:
        self._encoder = DetectorEncoder(normal, categories)
        self._detector = copy.deepcopy(detector)
        self._detector.fit(self._encoder.encode(normal), rng)

    @property
    def features(self) -> list[str]:
        return self._encoder.features

    def scores(self, frame: pl.DataFrame) -> Floats:
        return np.concatenate([np.empty(0), *map(self._of_block, frame.iter_slices(_BLOCK_ROWS))])

    def _of_block(self, block: pl.DataFrame) -> Floats:
        scores = np.asarray(self._detector.score(self._encoder.encode(block)))
        is_valid = scores.shape == (block.height,) and scores.dtype.kind in "biuf"
        if not (is_valid and np.isfinite(scores).all()):
            raise PluginError(
                f"The detector {type(self._detector).__name__} must give one finite number for "
                f"each of {counted(block.height)}; it gave {scores!r:.80}."
            )
        return scores.astype(np.float64)


@dataclass(frozen=True)
class _Scoring:
    """The checked options of ``with_anomaly_score``."""

    target: str
    choice: FeatureChoice
    detector: Detector
    name: str
    seed: int
    caller: Caller

    def fit(self, frame: AnyFrame, fit_on: AnyFrame | None) -> list[Scorer]:
        """Return one scorer, or one for each fold if the training rows are to be scored."""
        training = frame if fit_on is None else fit_on
        table = FrameTable(training)
        strata, _ = table.once(count_strata, (self.target,))
        majority = self._majority(strata)
        inferred = read_features(training, self.choice)
        rng = random_stream("detector", self.seed)
        sizes = np.where(np.arange(len(strata)) == majority, MOST_NORMAL_ROWS, 0)
        sample = sample_strata(table, inferred.features, [self.target], sizes, seed=self.seed)
        normal, folds = sample.rows, _folds(pl.Series(sample.positions), INNER_FOLDS)
        check_numbers_as_text(normal, self.choice.guessed(inferred.features), self.caller)
        options = {"target": self.target, "detector": type(self.detector).__name__}
        log_step("with_anomaly_score", options, self.seed, {"normal_rows": normal.height})
        parts = [normal]
        if fit_on is None and normal.height >= FEWEST_TO_DIVIDE:
            parts = [normal.filter(folds != fold) for fold in range(INNER_FOLDS)]
        return [Scorer(self.detector, part, inferred.of_kind("category"), rng) for part in parts]

    def _majority(self, strata: Strata) -> int:
        """Return the code of the largest class, which is taken to be the normal one."""
        classes = strata.keys.to_series().drop_nulls()
        counts = strata.counts[: classes.len()]
        if not classes.len():
            raise ImbalanceError(
                f"Column {self.target!r} has no labels, so no row is known to be normal. "
                "Pass labelled rows as fit_on=."
            )
        labels.check_classes(self.target, classes, counts, self.caller, "count")
        majority = int(counts.argmax())
        if np.count_nonzero(counts == counts[majority]) > 1:
            self.caller.refuse(
                "no_majority",
                f"The largest classes of {self.target!r} tie at {counted(int(counts[majority]))}, "
                f"so {quoted(classes[majority])} is only a guess at the normal one. Pass the "
                "normal rows as fit_on=.",
            )
        return majority


def _folds(positions: pl.Series, count: int) -> Ints:
    """Assign rows to folds by a hash of their position, which follows no pattern in the table."""
    return (hashed(positions.to_frame("row"), ["row"], 0) % count).astype(np.int64)


def _scores(scorers: Sequence[Scorer], rows: pl.DataFrame, first: int) -> Floats:
    """Score rows that begin at position ``first`` of their table, each by its fold's scorer."""
    scores = np.empty(rows.height)
    for start in range(0, rows.height, _BLOCK_ROWS):
        block = rows[scorers[0].features].slice(start, _BLOCK_ROWS)
        folds = _folds(pl.int_range(block.height, eager=True) + first + start, len(scorers))
        for fold, scorer in enumerate(scorers):
            scores[start + np.flatnonzero(folds == fold)] = scorer.scores(
                block.filter(folds == fold)
            )
    return scores


def _plan(
    frame: pl.LazyFrame, fit_on: AnyFrame | None, request: _Scoring, *_: object
) -> pl.LazyFrame:
    """Score every row while the query is planned, so that an error comes before a sink opens.

    Pickles of 0.3.0 pass one more argument, which is ignored.
    """
    scorers = request.fit(frame, fit_on)
    scores = pl.Series(request.name, dtype=pl.Float64)
    for block in _blocks(batches(frame, scorers[0].features)):
        scores.append(pl.Series(_scores(scorers, block, scores.len())))
    return by_position(frame, lambda rows, at: rows.hstack([scores[at]]), {scores.name: pl.Float64})


def _blocks(stream: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Regroup a stream into the blocks in which a DataFrame is scored.

    The last bits of a matrix product depend on its size, and lazy scores must equal eager ones.
    """
    rest = None
    for batch in stream:
        rest = batch if rest is None else rest.vstack(batch)
        if whole := rest.height - rest.height % _BLOCK_ROWS:
            yield rest.head(whole)
            rest = rest.slice(whole)
    if rest is not None:
        yield rest


def require_features(names: tuple[str, ...]) -> None:
    if not names:
        raise ImbalanceError(
            "There are no features to learn from: identifiers, dates and nested columns are left "
            "out by default. df.imbalance.features() says why; name columns in features=."
        )


def read_features(frame: AnyFrame, choice: FeatureChoice) -> InferredSchema:
    """Infer the kinds of the columns, or raise if none is a feature."""
    inferred = infer_features(FrameTable(frame), choice)
    require_features(inferred.features)
    return inferred
