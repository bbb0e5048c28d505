"""The public class `Profile`, and its printed form."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from imbalance_plugin.columns.dtypes import dtype_name
from imbalance_plugin.columns.periods import Moment
from imbalance_plugin.drift.limits_table import limits_table
from imbalance_plugin.errors import ImbalanceError, counted, listed, quoted, type_name
from imbalance_plugin.files import saved
from imbalance_plugin.phrases import shown_value
from imbalance_plugin.profile import json_format, json_input, restating
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.summary import Summary

# These keep a printed profile to one screen.
_MOST_COLUMNS = 30
_MOST_LEVELS = 3  # The levels that are printed for each column.
_WIDEST = 30  # The characters at which a printed value is cut.


class Profile:
    """A small summary of a table, which you can pass as ``reference=`` in place of its rows.

    Make one with ``df.imbalance.profile``. ``a + b`` summarizes the rows of both tables, and
    ``sum(profiles)`` works too. A sum joins the two histories, and merges the parts of a period
    that both have. It is refused if that would count the same rows twice. To replace a period, use
    `update`.

    A profile holds no rows. When it is saved or pickled, levels that only a few rows or entities
    have are pooled, and such numbers are rounded. Class labels and segments are always saved by
    name.

    Examples
    --------
    >>> monday = pl.DataFrame({"y": ["ok"] * 9 + ["fraud"], "amount": range(10)})
    >>> tuesday = pl.DataFrame({"y": ["ok"] * 30, "amount": range(30)})
    >>> (monday.imbalance.profile("y") + tuesday.imbalance.profile("y")).rows
    40
    """

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    @property
    def rows(self) -> int:
        """The number of rows that the profile summarizes."""
        return self._summary.rows + self._summary.restated_rows

    def update(self, other: Profile) -> Profile:
        """Return a new profile in which the periods of ``other`` replace those held here.

        Use it for a rerun, for corrected rows, or for labels that came late. Periods that are new
        are added. Either profile may lack the target. If ``other`` has a whole period and a few
        late rows of another one, those few rows do not replace their period.

        Only the history is replaced. Rows cannot be subtracted from the summaries of whole columns,
        so those keep the first delivery of each period. A gate with a history does not depend on
        them.

        Examples
        --------
        >>> first = pl.DataFrame({"day": [1] * 50 + [2] * 40}).imbalance.profile(time="day")
        >>> rerun = pl.DataFrame({"day": [2] * 50}).imbalance.profile(time="day")
        >>> first.update(rerun).rows
        100
        """
        if not isinstance(other, Profile):
            raise ImbalanceError(
                f"update() takes a Profile; got {type_name(other)}. Make one with "
                "df.imbalance.profile(target, time=...)."
            )
        return Profile(restating.updated(self._summary, other._summary).shrunk())

    def without(self, periods: Moment | Iterable[Moment]) -> Profile:
        """Return a new profile whose history lacks these periods, such as those of an incident.

        Name each period by any moment within it: a date, a datetime, ISO text, or a number if
        ``time`` holds numbers. A period that is not in the history is ignored. As in `update`, the
        summaries of whole columns do not change.

        Examples
        --------
        >>> pl.DataFrame({"day": [1] * 50 + [2] * 40}).imbalance.profile(time="day").without(2).rows
        50
        """
        several = isinstance(periods, Iterable) and not isinstance(periods, str)
        return Profile(restating.without(self._summary, periods if several else [periods]))  # type: ignore[arg-type, list-item]

    def limits(self) -> pl.DataFrame:
        """Return the gate's control limits for the next period, at the usual number of rows.

        Returns
        -------
        DataFrame
            For each ``column`` and ``statistic``, the ``usual`` figure, and the ``low`` and
            ``high`` limits. The column is null for a statistic of whole rows. With under 14
            periods, it holds only the shares of malformed rows.

        Examples
        --------
        >>> rows = pl.DataFrame({"day": range(28)}).select(pl.col("day").repeat_by(900).explode())
        >>> limits = rows.imbalance.profile(time="day").limits()
        >>> limits.filter(statistic="rows").select(pl.col("usual", "low", "high").round()).row(0)
        (900.0, 720.0, 1124.0)
        """
        return limits_table(self._summary.baseline, self._summary.target)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the profile as strict JSON text, and write it to ``path`` if one is given.

        Examples
        --------
        >>> import json
        >>> json.loads(pl.DataFrame({"x": [1, 2]}).imbalance.profile().to_json())["format_version"]
        3
        """
        content = json_format.written(self._summary)
        json_input.require_within_limit(content)
        return saved(content, path)

    @classmethod
    def from_json(cls, path_or_text: str | bytes | os.PathLike[str]) -> Profile:
        """Load what `to_json` gave, from a file or from the text itself. This runs no code.

        Raises
        ------
        ImbalanceError
            If the JSON is truncated or damaged, is not a profile, is over 64 MB, or has the format
            of a newer release.

        Examples
        --------
        >>> profile = pl.DataFrame({"y": [0, 0, 1]}).imbalance.profile("y")
        >>> imb.Profile.from_json(profile.to_json()) == profile
        True
        """
        return cls(json_format.parsed(json_input.text_of(path_or_text)))

    def __add__(self, other: Profile) -> Profile:
        if not isinstance(other, Profile):
            return NotImplemented
        return Profile((self._summary + other._summary).shrunk())

    def __radd__(self, other: int) -> Profile:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For sum().

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.__getstate__())

    def __repr__(self) -> str:
        return _as_text(self._summary.withheld())

    # A pickle holds the stored format, so it loads whatever becomes of the classes inside.
    def __getstate__(self) -> str:
        return json_format.written(self._summary)

    def __setstate__(self, state: Any) -> None:
        self._summary = json_format.parsed(state)


def summary_of(profile: Profile) -> Summary:
    """Return the `Summary` inside a profile. This is for use within the package."""
    return profile._summary


def for_a_model(profile: Profile) -> Profile:
    """Return a profile that checks only the features, not the rows' number or their time."""
    summary = profile._summary
    history, totals = (
        each and each.keeping(lambda key: key.column in summary.columns)
        for each in (summary.history, summary.totals)
    )
    history = history and replace(history, is_delivered=False)
    # A model passes the kinds that it inferred, which do not show that a level is safe to save.
    columns = {name: replace(each, is_declared=False) for name, each in summary.columns.items()}
    return Profile(replace(summary, columns=columns, outlines={}, history=history, totals=totals))


def _as_text(summary: Summary) -> str:
    rows = summary.rows + summary.restated_rows
    title = f"Profile of {counted(rows)} and {counted(len(summary.columns), 'column')}"
    if summary.group:
        title += f", grouped by {listed(summary.group)}"
    if summary.mean_weight is not None:
        title += ", with weights"
    roles = {summary.target: "target"} | dict.fromkeys(summary.segments, "segment")
    table = [
        [_cut(name), dtype_name(column.dtype), roles.get(name, column.kind), _contents(column)]
        for name, column in list(summary.columns.items())[:_MOST_COLUMNS]
    ]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    if len(summary.columns) > _MOST_COLUMNS:
        lines.append(f"  ... {len(summary.columns) - _MOST_COLUMNS:,} more")
    if (history := summary.history) is not None and history.clock is not None:
        span = [
            history.clock.name(start) for start in history.starts[[0, -1][: len(history.starts)]]
        ]
        periods = f"History of {counted(len(history.starts), 'period')} of {history.clock.time!r}"
        lines.append(", ".join([periods, *filter(None, [" to ".join(span)])]))
    return "\n".join([title, *lines])


def _contents(column: Column) -> str:
    parts = []
    if column.levels is not None:
        counts = list(column.levels.counts.items())
        shown = counts[:_MOST_LEVELS]
        parts = [f"{_cut(quoted(level))} {_share(count, column)}" for level, count in shown]
        if len(counts) > len(shown):
            parts.append(f"{len(counts) - len(shown):,} more")
        if column.levels.rest:
            parts.append(f"{_share(column.levels.rest, column)} pooled")
    elif column.numbers is not None and column.kind != "embedding":
        found = column.numbers.quantiles([0, 0.5, 1])
        found = found.round() if column.numbers.whole else found
        least, median, most = (shown_value(value, column.dtype) for value in found.tolist())
        parts = [f"{least} to {most}", f"median {median}"]
    if column.nulls:
        parts.append(f"{_share(column.nulls, column)} null")
    return ", ".join(parts)


def _share(count: float, column: Column) -> str:
    return f"{100 * count / column.rows:.3g}%"


def _cut(words: str) -> str:
    return words if len(words) <= _WIDEST else f"{words[: _WIDEST - 3]}..."
