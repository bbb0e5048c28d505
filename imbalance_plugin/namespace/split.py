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
            The column of class labels, several such columns, or one column of lists of labels.
            Null is one more stratum.
        test_size
            The share of the rows that go to test, or their number.
        group
            Columns whose rows stay together, such as a customer. Shares and sizes come as close
            as the groups allow. A row whose group is null is a group of its own. By default
            the groups are inferred: duplicates stay together, and so do the rows of an entity or a
            period if their labels agree. That can miss a group, so name it if you know it. Pass
            ``False`` to divide single rows.
        time
            Test follows train in this column, and no timestamp is cut. With ``group``, test rows
            whose group is in train are left out.
        at
            With ``time``, the rows from this moment on go to test, such as ``"2025-03-01"``. It
            takes the place of ``test_size``.
        gap
            Leaves out the training rows this close to test: ``"7d"``, a timedelta, or a number
            if ``time`` holds numbers. It may also be a column or an expression with the moment at
            which each row's label became known. Train then has only labels known before test.
        key
            Columns that identify each row. The parts then do not depend on the order of the
            rows.
        stable
            Keeps each row in its part when rows are added, at the price of exact counts. It
            needs ``seed``, and ``key`` or ``group``. The order of the key's columns, and of
            the parts in `with_split`, must stay the same too.
        bins
            Stratifies a target of numbers or times by bins: a number of quantile bins, or a list
            of cut points. A bin holds its upper edge, so ``[0]`` parts zero from the rest. With
            several targets, a dict gives each column its bins.
        seed
            Fixes the result. By default one is drawn at this call.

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
        """Add an Enum column with each row's part. It is null where ``time`` leaves a row out.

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
            The number of folds. With ``time``, the rows are cut into ``k + 1`` windows. Each but
            the first is tested once, against all that came before it.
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

        With ``time``, it is null for rows that are never tested: the first window, and rows whose
        group was seen earlier. Take the training parts of such folds from `folds`.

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
