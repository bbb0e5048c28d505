"""The interface of an audit check, which reads a `Subject` and yields findings.

The audit does the rest: it gives each finding its code, corrects for multiple testing,
honors ``ignore``, and turns findings into warnings and errors at a gate.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, get_args

import polars as pl

from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.options import one_of
from imbalance_plugin.plugin_api.subject import Subject

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that is wrong with a table, or worth knowing about it.

    Attributes
    ----------
    code
        The name under which the check is registered. The audit fills it in.
    severity
        ``"error"``, ``"warning"`` or ``"info"``.
    column
        The column that the finding is about, if there is one.
    message
        What was found, with its numbers.
    remedy
        What to do about it, as a line of code or a sentence.
    evidence
        The figures behind the message, as values that JSON can hold. Confidence intervals are at
        99%.
    p_value
        The uncorrected p-value of a statistical finding. The audit drops the finding unless it
        survives Holm's correction across the report.
    bias
        Whether it shows sampling bias: the rows differ from the population they should represent.
    repeats
        The code of another finding that says the same, or that gives the cause. The audit fills it
        in. Such a finding is not printed or warned of, but it fails a gate that names its code.
    rows
        A Boolean expression that is true for the rows behind the finding, as in
        ``df.filter(finding.rows)``, or None if no particular rows are. It may hold values of the
        table, so it is left out of JSON and of pickles.
    slice
        The slice in which the trouble lies, as an SQL condition for `polars.sql_expr`. It is None
        if there is none, or if it has a value that a report may not name.
    """

    code: str = ""
    severity: Severity = "warning"
    column: str | None = None
    message: str
    remedy: str
    evidence: Mapping[str, Any] = field(default_factory=dict)
    p_value: float | None = None
    bias: bool = False
    repeats: str | None = None  # Pickles of 0.1.0 and 0.2.0 need the default.
    rows: pl.Expr | None = field(default=None, compare=False, repr=False)
    slice: str | None = None  # Pickles of 0.1.0 to 0.3.0 need the default.

    def __post_init__(self) -> None:
        one_of("severity", self.severity, SEVERITIES)
        if not isinstance(self.rows, pl.Expr | None):
            raise ImbalanceError(
                f"rows= must be a Boolean Polars expression or None; got {type_name(self.rows)}."
            )
        if not isinstance(self.slice, str | None):
            raise ImbalanceError(f"slice= must be SQL text or None; got {type_name(self.slice)}.")

    def __getstate__(self) -> dict[str, Any]:
        return saved_fields(self)


def saved_fields(finding: Finding) -> dict[str, Any]:
    """Return the attributes of a finding that may be saved."""
    return {name: value for name, value in vars(finding).items() if name != "rows"}


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings by severity, and keep their order within each severity."""
    return tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))


class Check(ABC):
    """The base class of audit checks, each of which tests a table for one kind of problem.

    A subclass implements `findings`.

    Attributes
    ----------
    needs
        The options of ``audit`` that the check cannot run without, such as ``("time",)``. A gate
        runs it only if the caller named them all. An audit always has ``"features"``.
        ``"baseline"`` means ``expected``, or a ``reference`` that holds the target.
        ``"reference"`` means a frame, and ``"profile"`` means either a frame or a `Profile`.
        ``"segmentation"`` means a frame, or else a `Profile` and ``segments``.
        ``"history"`` means a reference with 14 periods or more. A profile that was made with
        ``time`` supplies that option.
    needs_target
        Whether it is skipped when there is no target. By default it runs, and is skipped only if
        it reads the target or the classes.
    least_classes
        With fewer classes than this, the check is skipped.
    counts_only
        Whether it reads only the class counts, in which case it also runs on Dask.
    yields_to
        The codes of checks that report the same problem more directly. If one of them has a finding
        on the same column, this check's is marked as a repeat. See `Finding.repeats`.
    floors
        The minimum effect sizes to report, by name. The user's ``floors`` option overrides
        them, so read them from ``subject.options.floors``. A default above 1 is a ratio.

    Examples
    --------
    >>> class TooShort(imb.Check):
    ...     def findings(self, subject):
    ...         if subject.rows < 1000:
    ...             yield imb.Finding(message=f"Only {subject.rows} rows.", remedy="Load more.")
    >>> df = pl.DataFrame({"x": range(100), "y": [0] * 80 + [1] * 20})
    >>> report = df.imbalance.audit("y", checks=[TooShort()])
    >>> report.to_frame().filter(code="too_short")["message"].item()
    'Only 100 rows.'
    """

    needs: ClassVar[tuple[str, ...]] = ()
    needs_target: ClassVar[bool | None] = None
    least_classes: ClassVar[int] = 1
    counts_only: ClassVar[bool] = False
    yields_to: ClassVar[tuple[str, ...]] = ()
    # Whether it reads the table only through counts and summaries, and so also runs on Dask.
    _summaries_only: ClassVar[bool] = False
    # A check that runs in its place where it cannot, if there is a reference.
    _stand_in: ClassVar[type[Check] | None] = None
    # Whether this check reports a target that is not categorical. Unless it is ignored, the checks
    # that need classes are then skipped.
    _guards_classes: ClassVar[bool] = False
    floors: ClassVar[Mapping[str, float]] = {}

    @abstractmethod
    def findings(self, subject: Subject) -> Iterable[Finding]:
        """Yield a finding for each problem, starting with the largest effect."""
