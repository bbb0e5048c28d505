"""Encode free text by its words, in a few dense columns that any model can use.

A text becomes a TF-IDF vector, and a ridge regression turns that into one score for each class. As
in target encoding, a training row is scored by a regression that did not see its label. Words are
known only by their short hashes, and only if `may_learn` would allow them as levels.
"""

from __future__ import annotations

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.encoding import places_among
from imbalance_plugin.columns.privacy import may_learn, short_hashes
from imbalance_plugin.settings import INNER_FOLDS

# The strongest words also get a flag each, since a score blurs one decisive word with the rest of
# its text. This bounds the width of the matrix.
_MOST_FLAGS = 16
# Chance takes one of 30,000 words this many standard errors from no effect.
_LEAST_Z = 4.0
_EMAIL = r"\S+@\S+"


class WordEncoder:
    """Gives a standardized score for each class, and flags for the words that tell the most."""

    def __init__(self, column: str) -> None:
        self._column = column

    def fit_transform(self, values: pl.Series, codes: Ints) -> Floats:
        words = _words(values)
        found = words["word"].value_counts()
        learned = found.filter(may_learn(self._column, found["word"], found["count"]))
        self._hashes = short_hashes(learned["word"]).unique().sort()
        present = self._presence(words, len(values))
        self._rarity = 1 + np.log((len(values) + 1) / (present.sum(axis=0) + 1))
        classes = np.unique(codes)
        targets = (codes[:, None] == (classes[1:] if len(classes) == 2 else classes)).astype(float)
        if not len(self._hashes):
            return np.empty((len(values), 0))

        vectors, scores = self._tf_idf(present), np.empty_like(targets)
        folds = KFold(min(INNER_FOLDS, len(codes)), shuffle=True, random_state=0)
        for train, test in folds.split(targets):
            scores[test] = vectors[test] @ _slopes(vectors[train], targets[train])
        self._slopes = _slopes(vectors, targets)
        self._center, self._spread = scores.mean(axis=0), scores.std(axis=0)
        self._spread[self._spread == 0] = 1
        self._flagged = _strongest_words(present, targets)
        return self._encoded(scores, present)

    def transform(self, values: pl.Series) -> Floats:
        if not len(self._hashes):
            return np.empty((len(values), 0))
        present = self._presence(_words(values), len(values))
        return self._encoded(self._tf_idf(present) @ self._slopes, present)

    def count_unknown(self, values: pl.Series) -> int:
        """Count the rows that have no word that was learned."""
        return int((self._presence(_words(values), len(values)).sum(axis=1) == 0).sum())

    def _encoded(self, scores: Floats, present: sparse.csr_array) -> Floats:
        flags = present[:, self._flagged].toarray()
        return np.hstack([(scores - self._center) / self._spread, flags])

    def _presence(self, words: pl.DataFrame, rows: int) -> sparse.csr_array:
        """Return a matrix with a 1 where a row has a learned word."""
        places = places_among(self._hashes.to_numpy(), short_hashes(words["word"]).to_numpy())
        is_known = places < len(self._hashes)
        cells = words["row"].to_numpy()[is_known], places[is_known]
        return sparse.csr_array((np.ones(is_known.sum()), cells), (rows, len(self._hashes)))

    def _tf_idf(self, present: sparse.csr_array) -> sparse.csr_array:
        vectors, lengths = present.copy(), np.sqrt(present @ self._rarity**2)
        vectors.data *= self._rarity[vectors.indices] / lengths.repeat(np.diff(vectors.indptr))
        return vectors


def _words(values: pl.Series) -> pl.DataFrame:
    """Return each distinct ``word`` of each ``row``, in lower case, without email addresses."""
    text = pl.col("text").cast(pl.String).str.to_lowercase().str.replace_all(_EMAIL, " ")
    words = text.str.extract_all(r"\w+").list.unique()
    rows = values.to_frame("text").lazy().select(row=pl.int_range(pl.len()), word=words)
    return rows.explode("word").drop_nulls().collect(engine="in-memory")


def _slopes(vectors: sparse.csr_array, targets: Floats) -> Floats:
    """Return the weight of each word for each class.

    The targets are centered, and there is no intercept. It would differ by fold, in the direction
    opposite to the fold's own labels.
    """
    ridge = Ridge(fit_intercept=False, solver="lsqr").fit(vectors, targets - targets.mean(axis=0))
    return np.asarray(ridge.coef_).reshape(targets.shape[1], -1).T


def _strongest_words(present: sparse.csr_array, targets: Floats) -> Ints:
    """Return the words whose presence goes with some class far beyond chance, strongest first."""
    rows, shares = present.sum(axis=0)[:, None], targets.mean(axis=0)
    variances = rows * (1 - rows / len(targets)) * shares * (1 - shares)
    # One is added to the variance, so that a single row of a rare class cannot stand out.
    z = (np.abs(present.T @ targets - rows * shares) / np.sqrt(variances + 1)).max(axis=1)
    strongest = np.argsort(-z, kind="stable")[:_MOST_FLAGS]
    return np.asarray(strongest[z[strongest] >= _LEAST_Z])
