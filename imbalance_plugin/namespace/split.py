"""The methods of ``df.imbalance`` that split a table into parts or folds."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, timedelta
from typing import TYPE_CHECKING

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    from imbalance_plugin.columns.bins import CutPoints
    from imbalance_plugin.columns.roles import GroupOption
    from imbalance_plugin.table.names import Names


class _Default(float):
    """A default value, which can be told from an equal number that the caller passed."""


DEFAULT_TEST_SIZE: float = _Default(0.2)


def refuse_two_cuts(test_size: float, at: object) -> None:
    """Raise if the caller passed both ``test_size`` and ``at``."""
    if at is not None and not isinstance(test_size, _Default):
        raise ImbalanceError("at= and test_size= both say where test starts. Pass one of them.")


class SplitMethods(Methods[Frame]):
    @forwards("split.run")
    def split(  # type: ignore[return]
        self,
        target: Names,
        *,
        test_size: float = DEFAULT_TEST_SIZE,
        group: GroupOption = None,
        time: str | None = None,
        at: str | date | timedelta | float | None = None,
        gap: str | timedelta | float | pl.Expr | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | CutPoints | Mapping[str, int | CutPoints] | None = None,
        seed: int | None = None,
    ) -> tuple[Frame, Frame]:
        """Split into ``(train, test)``, with related rows together and the classes in proportion.

        Parameters
        ----------
        target
            What to stratify by: the column of class labels, several such columns, or one column of
            lists of labels. Rows with a null label form a stratum of their own.
        test_size
            The share of the rows that go to test, or their number.
        group
            Columns that identify groups of related rows, such as a customer's id. Each group stays
            in one part, so the sizes and class shares are only as exact as the groups allow. A row
            whose group is null is a group of its own. By default the groups are inferred:
            duplicates stay together, and so do the rows of an entity or a period if their labels
            agree. That can miss a group, so name it if you know it. Pass ``False`` to treat the
            rows as independent.
        time
            The column of times. The test rows are then later than the training rows, and rows with
            the same time stay together. With ``group``, a test row is left out if its group also
            occurs in the training part.
        at
            With ``time``, the rows from this moment on go to test, such as ``"2025-03-01"``. It
            takes the place of ``test_size``.
        gap
            With ``time``, training rows that lie within this distance of the test part are left
            out. Pass a duration such as ``"7d"``, a ``timedelta``, or a number if ``time`` holds
            numbers. You may instead pass a column or an expression with the moment at which each
            row's label became known. The training part then has only the labels that were known
            before the test part begins.
        key
            Columns that identify each row. The parts then do not depend on the order of the
            rows.
        stable
            Whether each row must stay in its part when rows are added to the table. The sizes of
            the parts are then approximate. This needs ``seed``, and either ``key`` or ``group``.
            Keep the key's columns in the same order from run to run, and likewise the parts of
            `with_split`.
        bins
            Stratifies a target of numbers or times by bins. Pass a number of quantile bins, or a
            list of cut points. A bin includes its upper edge, so ``[0]`` separates zero from the
            positive values. With several targets, pass a dict with the bins of each column.
        seed
            Makes the result reproducible. By default, a random seed is drawn when you call the
            method.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 998 + [1] * 2})
        >>> train, test = df.imbalance.split("y", seed=0)
        >>> test.height, test["y"].sum()
        (200, 1)
        """
        refuse_two_cuts(test_size, at)

    @forwards("split.run")
    def with_split(
        self,
        target: Names,
        sizes: Mapping[str, float],
        *,
        name: str = "split",
        group: GroupOption = None,
        time: str | None = None,
        gap: str | timedelta | float | pl.Expr | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | CutPoints | Mapping[str, int | CutPoints] | None = None,
        seed: int | None = None,
    ) -> Frame:
        """Add an Enum column that names each row's part, such as train, validation or test.

        The column is null for rows that a split by ``time`` leaves out.

        Parameters
        ----------
        sizes
            Each part's name and share. The shares sum to 1. With ``time``, the parts follow one
            another in this order.
        name
            The name of the new column.
        target, group, time, gap, key, stable, bins, seed
            As in `split`.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 80 + [1] * 20})
        >>> marked = df.imbalance.with_split("y", {"train": 0.7, "valid": 0.15, "test": 0.15})
        >>> marked.group_by("split").agg(pl.len(), pl.sum("y")).sort("split").rows()
        [('train', 70, 14), ('valid', 15, 3), ('test', 15, 3)]
        """

    @forwards("split.run")
    def folds(
        self,
        target: Names,
        k: int = 5,
        *,
        group: GroupOption = None,
        time: str | None = None,
        gap: str | timedelta | float | pl.Expr | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | CutPoints | Mapping[str, int | CutPoints] | None = None,
        seed: int | None = None,
    ) -> list[tuple[Frame, Frame]]:
        """Return ``(train, test)`` for each fold of a stratified cross-validation.

        Parameters
        ----------
        k
            The number of folds. With ``time``, the rows are divided into ``k + 1`` consecutive
            windows. Each window after the first is the test part of one fold, whose training part
            is all earlier rows.
        target, group, time, gap, key, stable, bins, seed
            As in `split`.

        Examples
        --------
        >>> df = pl.DataFrame({"day": range(8), "y": [0, 1] * 4})
        >>> for train, test in df.imbalance.folds("y", 3, time="day"):
        ...     print(train["day"].to_list(), test["day"].to_list())
        [0, 1] [2, 3]
        [0, 1, 2, 3] [4, 5]
        [0, 1, 2, 3, 4, 5] [6, 7]
        """

    @forwards("split.run")
    def with_fold(
        self,
        target: Names,
        k: int = 5,
        *,
        name: str = "fold",
        group: GroupOption = None,
        time: str | None = None,
        gap: str | timedelta | float | pl.Expr | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | CutPoints | Mapping[str, int | CutPoints] | None = None,
        seed: int | None = None,
    ) -> Frame:
        """Add a column with the fold, from 0 to ``k - 1``, in which `folds` tests each row.

        With ``time``, the column is null for rows that are never tested: those of the first window,
        and those whose group occurred earlier. Use `folds` to get the training parts in that case,
        since they must not include later folds.

        Parameters
        ----------
        k
            The number of folds.
        name
            The name of the new column.
        target, group, time, gap, key, stable, bins, seed
            As in `split`.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 90 + [1] * 9})
        >>> df.imbalance.with_fold("y", 3).group_by("fold").sum().sort("fold").rows()
        [(0, 3), (1, 3), (2, 3)]
        """
