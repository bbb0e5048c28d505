"""Fit a detector on the majority class, and score rows with it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.anomaly.features import read_features, require_features, warn_of_unused
from imbalance_plugin.arrays import Floats
from imbalance_plugin.errors import Caller, ImbalanceError, PluginError, counted, listed, quoted
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import new_column
from imbalance_plugin.frames.conversion import other_frame
from imbalance_plugin.frames.encoding import DetectorEncoder, require_like
from imbalance_plugin.frames.features import FeatureChoice, Features, Kinds
from imbalance_plugin.frames.strata import Cursor, Strata, rows_where
from imbalance_plugin.frames.text_numbers import numbers_as_text_message
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred, streamed
from imbalance_plugin.options import fixed_seed
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.detector import Detector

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
    its_options, kinds = with_own_kinds(detector, options, kinds)
    # An embedding that only fit_on has cannot be scored, so it is a feature only if it is named.
    absent = [column for column in known if known[column] == pl.Array and column not in schema]
    choice = FeatureChoice.checked(
        known, target=target, features=features, kinds=kinds, excluded=absent
    )
    require_features(choice.candidates)
    require_like(schema, pl.Schema({column: known[column] for column in choice.candidates}))
    request = _Request(
        target,
        choice,
        kinds,
        chosen_detector(detector, its_options),
        name,
        fixed_seed(seed),
        Caller.find(),
    )
    if isinstance(frame, pl.LazyFrame):
        result = pl.Schema({**schema, name: pl.Float64()})
        return deferred(result, _plan, frame, fit_on, request, result)
    return frame.hstack([pl.Series(name, request.fit(training).scores(frame))])


def with_own_kinds(
    detector: object, options: Mapping[str, Any], kinds: Kinds | None
) -> tuple[Mapping[str, Any], Kinds | None]:
    """Return the options and our ``kinds``. A plugin that declares that name gets it instead."""
    if kinds is not None and "kinds" in registry.declared_options("detector", detector):
        return {**options, "kinds": kinds}, None
    return options, kinds


def chosen_detector(detector: object, options: Mapping[str, Any]) -> Detector:
    """Return the detector that a name or an object stands for."""
    if isinstance(detector, str):
        made = registry.create(
            "detector", detector, options, other_options=["fit_on", "features", "kinds"]
        )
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
class _Request:
    target: str
    choice: FeatureChoice
    kinds: Kinds | None
    detector: Detector
    name: str
    seed: int
    caller: Caller

    def fit(self, training: AnyFrame) -> Scorer:
        strata = Strata.of(training, [self.target])
        majority = self._majority(strata)
        readings = read_features(training, self.choice)
        warn_of_unused(self.choice, readings, self.kinds, self.caller.warn)
        rng = np.random.default_rng(self.seed)
        chosen = np.zeros(strata.counts.sum(), np.bool_)
        chosen[strata.starts[majority] + normal_sample(int(strata.counts[majority]), rng)] = True
        cursor = Cursor(strata)
        normal = pl.concat(
            rows_where(batch, cursor.look_up(batch, chosen))[list(readings.features)]
            for batch in batches(training, [self.target, *readings.features])
        )
        cursor.finish()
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
    frame: pl.LazyFrame, fit_on: AnyFrame | None, request: _Request, schema: pl.Schema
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
