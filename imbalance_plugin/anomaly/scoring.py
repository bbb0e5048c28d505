"""Fit a detector on the majority class, and score rows with it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import is_category
from imbalance_plugin.columns.encoding import DetectorEncoder, require_like
from imbalance_plugin.columns.placeholders import numbers_as_text_message
from imbalance_plugin.columns.reading import Readings, read_columns
from imbalance_plugin.columns.words import says_identifier
from imbalance_plugin.errors import (
    Caller,
    ImbalanceError,
    PluginError,
    Warn,
    counted,
    listed,
    quoted,
)
from imbalance_plugin.lazy import AnyFrame, Frame, batches, step_name, streamed
from imbalance_plugin.options import fixed_seed, random_stream
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.detector import Detector
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import new_column
from imbalance_plugin.table.samples import marked_rows
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import FrameTable, other_frame

MOST_NORMAL_ROWS = 100_000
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
    fit_on = None if fit_on is None else other_frame("fit_on", fit_on)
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
        return row_step(step, result, _plan, frame, fit_on, request, result)
    return frame.hstack([pl.Series(name, request.fit(training).scores(frame))])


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
        is_sound = scores.shape == (block.height,) and scores.dtype.kind in "biuf"
        if not (is_sound and np.isfinite(scores).all()):
            raise PluginError(
                f"The detector {type(self._detector).__name__} must give one finite number for "
                f"each of {counted(block.height)}; it gave {scores!r:.80}."
            )
        return scores.astype(np.float64)


def normal_sample(rows: int, rng: np.random.Generator) -> np.typing.NDArray[np.int64]:
    """Return the places, in order, of the normal rows that a detector learns from."""
    return np.sort(rng.choice(rows, min(rows, MOST_NORMAL_ROWS), replace=False))


@dataclass(frozen=True)
class _Scoring:
    target: str
    choice: FeatureChoice
    detector: Detector
    name: str
    seed: int
    caller: Caller

    def fit(self, training: AnyFrame) -> Scorer:
        strata = Strata.of(training, [self.target])
        majority = self._majority(strata)
        readings = read_features(training, self.choice)
        warn_of_unused(self.choice, readings, self.caller.warn)
        rng = random_stream("detector", self.seed)
        chosen = np.zeros(strata.counts.sum(), np.bool_)
        chosen[strata.starts[majority] + normal_sample(int(strata.counts[majority]), rng)] = True
        normal, _ = marked_rows(training, readings.features, strata, chosen)
        for name in readings.features:
            if message := numbers_as_text_message(normal, name):
                self.caller.warn("numbers_as_text", message)
        return Scorer(self.detector, normal, readings.of_kind("category"), rng)

    def _majority(self, strata: Strata) -> int:
        classes = strata.keys.to_series().drop_nulls()
        counts = strata.counts[: classes.len()]
        if not classes.len():
            raise ImbalanceError(
                f"Column {self.target!r} has no labels, so no row is known to be normal. "
                "Pass labelled rows as fit_on=."
            )
        labels.check_classes(self.target, classes, int(counts.sum()), self.caller.warn)
        majority = int(counts.argmax())
        if np.count_nonzero(counts == counts[majority]) > 1:
            self.caller.warn(
                "no_majority",
                f"The largest classes of {self.target!r} tie at {counted(int(counts[majority]))}, "
                f"and {quoted(classes[majority])} was taken as normal. To choose, pass the normal "
                "rows as fit_on=.",
            )
        return majority


def _plan(
    frame: pl.LazyFrame, fit_on: AnyFrame | None, request: _Scoring, schema: pl.Schema
) -> pl.LazyFrame:
    scorer = request.fit(frame if fit_on is None else fit_on)

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        needed = {*wanted, *scorer.features} - {request.name}
        for block in _blocks(batches(frame, [name for name in schema if name in needed])):
            yield block.hstack([pl.Series(request.name, scorer.scores(block))])

    return streamed(schema, produce)


def _blocks(stream: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Cut a stream where an eager frame is cut: a matrix product's last bits depend on its size."""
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


def read_features(frame: AnyFrame, choice: FeatureChoice) -> Readings:
    """Read the kinds of the columns, or raise if none is a feature."""
    readings = read_columns(FrameTable(frame), choice)
    require_features(readings.features)
    return readings


def warn_of_unused(choice: FeatureChoice, readings: Readings, warn: Warn) -> None:
    """Name the columns that only their dtype keeps out. Nobody expects an id to be a feature."""
    unused = [
        name
        for name in readings.of_kind("carried")
        if not (choice.schema[name].is_numeric() or is_category(choice.schema[name]))
        and not (says_identifier(name) or name in choice.declined)
    ]
    if choice.by_default and unused:
        warn(
            "columns_left_out",
            f"The detector leaves out {listed(unused)}: dates, times and nested columns are not "
            "features by default. Turn them into numbers to use them, or list the columns that "
            "you want in features=.",
        )
