"""What an audit found, and the forms that it can take."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl

from imbalance_plugin.audit.report import page, text
from imbalance_plugin.audit.report.json_values import jsonable
from imbalance_plugin.plugins.check import SEVERITIES, Finding

Verdict = Literal["differs", "consistent", "undetermined"]

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The result of ``audit``. Print it, or show it in a notebook.

    Attributes
    ----------
    target
        The column of labels, or None.
    rows
        The number of rows, with those that have no label.
    classes
        The number of rows in each class, largest first.
    findings
        What was found, worst first.
    sampling_bias
        Whether the rows are like ``expected`` and ``reference``: ``"differs"``, ``"consistent"``
        if every interval lies inside its floor, or else ``"undetermined"``.
    skipped
        For each check that did not run, the reason.
    notes
        For each check that sampled or left something out, what it did.
    rates
        The rates of the smallest classes by segment and by period, which the page draws.
    shifts
        The shares of the most shifted features beside the reference's, which the page draws too.
    """

    target: str | None
    rows: int
    classes: Mapping[Any, int]
    findings: tuple[Finding, ...]
    sampling_bias: Verdict
    skipped: Mapping[str, str]
    notes: Mapping[str, Sequence[str]]
    rates: tuple[Mapping[str, Any], ...]
    shifts: tuple[Mapping[str, Any], ...] = ()

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each finding, with its ``evidence`` as JSON text.

        Examples
        --------
        >>> report = pl.DataFrame({"y": ["ok"] * 60}).imbalance.audit("y")
        >>> report.to_frame().select("code", "severity", "evidence").rows()
        [('single_class', 'error', '{"label": "ok", "count": 60}')]
        """
        schema = {
            "code": pl.String(),
            "severity": pl.Enum(SEVERITIES),
            **dict.fromkeys(["column", "message", "remedy", "evidence"], pl.String()),
            "p_value": pl.Float64(),
            "bias": pl.Boolean(),
        }
        rows = [
            {**vars(finding), "evidence": json.dumps(jsonable(finding.evidence))}
            for finding in self.findings
        ]
        return pl.DataFrame(rows, schema=schema)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the report as strict JSON text, and write it to ``path`` if one is given.

        Examples
        --------
        >>> import json
        >>> json.loads(pl.DataFrame({"y": [0, 0, 1]}).imbalance.audit("y").to_json())["classes"]
        [{'label': 0, 'count': 2}, {'label': 1, 'count': 1}]
        """
        content = {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "classes": [{"label": label, "count": count} for label, count in self.classes.items()],
            "findings": [vars(finding) for finding in self.findings],
        }
        return _saved(json.dumps(jsonable(content), indent=2, allow_nan=False), path)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the report as one page, and write it to ``path`` if one is given.

        The page has no script, and loads nothing.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 1]}).imbalance.audit("y").to_html()[:15]
        '<!doctype html>'
        """
        return _saved(page.render(self, whole=True), path)

    def __repr__(self) -> str:
        return text.render(self)

    def _repr_html_(self) -> str:
        return page.render(self, whole=False)


def _saved(content: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(content, encoding="utf-8")
    return content
