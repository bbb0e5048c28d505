"""Decide which values a finding may name, since a report can be saved and shared."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Mask
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.crowds import Crowds


def may_report(subject: Subject, name: str, values: pl.Series, counts: ArrayLike) -> Mask:
    """Return which distinct ``values`` of a column may be named. ``counts`` has their rows."""
    shares = np.asarray(counts) / subject.labelled
    return subject.shared(crowds_of).may_name(name, values, counts, shares)


def crowds_of(subject: Subject) -> Crowds:
    """Return the entities in the audit's sample.

    Call it through ``subject.shared``, to cache it.
    """
    return Crowds(subject.sample().rows, subject.rows, subject.target)
