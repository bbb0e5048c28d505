from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import pyarrow

    from imbalance_plugin.audit.report import Report
    from imbalance_plugin.audit.request import NamedRules
    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.periods import Moment
    from imbalance_plugin.columns.row_weights import WeightOption
    from imbalance_plugin.plugin_api.check import Check
    from imbalance_plugin.profile.profile import Profile
    from imbalance_plugin.table.names import Names


class AuditMethods(Methods[Frame]):
    @forwards("audit.run")
    def audit(
        self,
        target: str | None = None,
        *,
        features: Features | None = None,
        kinds: Kinds | None = None,
        segments: Names | None = None,
        time: str | None = None,
        every: str | timedelta | float | None = None,
        group: Names | Literal[False] | None = None,
        weight: WeightOption = None,
        classes: Iterable[Any] | None = None,
        expected: Mapping[Any, float] | None = None,
        reference: Profile | AnyFrame | pyarrow.Table | None = None,
        test: AnyFrame | pyarrow.Table | None = None,
        rules: NamedRules | None = None,
        period: Moment | None = None,
        max_ratio: float | None = None,
        min_count: int | None = None,
        floors: Mapping[str, float] | None = None,
        ignore: Names = (),
        checks: Iterable[Check] = (),
        seed: int | None = 0,
    ) -> Report:
        """Find imbalance, sampling bias and leaks, and say what to do about each.

        A finding that has a ``p_value`` needs both a significant test, Holm-corrected at 1% across
        the report, and a minimum effect size (``floors``). Other findings rest on fixed rules or
        on control limits, which that level does not cover. A LazyFrame is read at once, in bounded
        memory.

        Parameters
        ----------
        target
            The column of class labels. Without one, only the checks that need no label run.
        features
            The columns by which rows are compared. Leaks are sought in every column regardless.
        kinds
            Overrules the kind of a column, as in ``{"price": "continuous"}``. See `features`.
        segments
            Columns whose values are compared with each other, and with ``reference``.
        time
            A Date, Datetime or numeric column along which to look for drift.
        every
            The length of a period: ``"1w"``, ``"1mo"`` or a ``timedelta``, or a number for a
            numeric ``time``. By default there are 12 periods at most.
        group
            Columns such as a customer's id, whose rows are not independent evidence. By default
            the tests allow for an entity or a day whose rows agree. ``False`` looks for none.
        weight
            The column of row weights, which count in every share and distance. By default
            ``sample_weight``, here and in a ``reference``, unless it just balances the classes.
            ``False`` uses none.
        classes
            The labels that must occur, and the only ones that may.
        expected
            The share of each class in the population, as in ``{"fraud": 0.002}``.
        reference
            A `Profile`, or rows, that stand for the population. It need not hold the target. A
            Profile brings its own ``features``, ``segments``, ``group`` and history. Rows give a
            history if they have the column ``time``.
        test
            The held-out rows, which should share nothing with this frame.
        rules
            Boolean expressions that every row must satisfy, as a list or as a dict that names
            them. A broken one is the error ``broken_rule``. Null breaks no rule.
        period
            The period that this run is for, as any moment in it. Rows of another period are
            ``stale_rows``, and it is no fault if the reference already holds this one.
        max_ratio
            The largest class over the smallest, past which imbalance is an error.
        min_count
            The number of rows under which a class is an error.
        floors
            The smallest effect worth a finding, by code, as in ``{"label_drift": 2}``, or for one
            column, as in ``{"covariate_shift:amount": 0.5}``.
        ignore
            The codes of checks to leave out, or for one column, ``"code:column"``.
        checks
            Further `Check` objects. One replaces the registered check of its class. The code of
            any other is its class name in snake case.
        seed
            Fixes the samples and folds.

        Returns
        -------
        Report
            The findings, worst first. Print it, or use ``to_html``, ``to_json`` or ``to_frame``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": (["ok"] * 19 + ["fraud"]) * 100})
        >>> report = df.imbalance.audit("y", expected={"fraud": 0.01})
        >>> report.sampling_bias
        'differs'
        >>> report.findings[0].message
        "Class 'fraud' is 5% of the rows (100 of 2,000), against the expected share of 1%."
        """

    @forwards("audit.gate")
    def check(
        self,
        target: str | None = None,
        *,
        fail_on: Names = "error",
        on_report: Callable[[Report], object] | None = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        segments: Names | None = None,
        time: str | None = None,
        every: str | timedelta | float | None = None,
        group: Names | Literal[False] | None = None,
        weight: WeightOption = None,
        classes: Iterable[Any] | None = None,
        expected: Mapping[Any, float] | None = None,
        reference: Profile | AnyFrame | pyarrow.Table | None = None,
        test: AnyFrame | pyarrow.Table | None = None,
        rules: NamedRules | None = None,
        period: Moment | None = None,
        max_ratio: float | None = None,
        min_count: int | None = None,
        floors: Mapping[str, float] | None = None,
        ignore: Names = (),
        checks: Iterable[Check] = (),
        seed: int | None = 0,
    ) -> Frame:
        """Pass the frame through, but warn or raise on what `audit` would find.

        It runs the checks that need only the target, and those whose inputs are named here. On a
        LazyFrame that happens at each collect, before any row flows, so a failed gate leaves an
        existing sink file as it was. The other options are those of `audit`.

        Parameters
        ----------
        target
            The column of class labels. Without one, only the checks that need no label run.
        fail_on
            What raises besides errors: ``"warning"``, or a list of codes. A check that is named
            here runs even without ``features``. With ``[]`` nothing raises, and errors only warn.
        on_report
            A function that gets the `Report` of each run, passed or failed, before any warning or
            error. Each warning also has its ``finding``.

        Returns
        -------
        Frame
            The frame, unchanged.

        Raises
        ------
        CheckError
            If a finding fails the gate, a check crashes, or a comparison cannot run. Its
            ``report`` has every finding.

        Examples
        --------
        >>> df = pl.DataFrame({"y": (["ok"] * 19 + ["fraud"]) * 100})
        >>> df.imbalance.check("y", max_ratio=25).height
        2000
        >>> try:
        ...     df.imbalance.check("y", max_ratio=10)
        ... except imb.CheckError as error:
        ...     print(error.report.findings[0].code)
        class_imbalance
        """

    @forwards("audit.quarantine")
    def quarantine(
        self,
        target: str | None = None,
        *,
        max_share: float = 0.05,
        fail_on: Names = "error",
        on_report: Callable[[Report], object] | None = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        segments: Names | None = None,
        time: str | None = None,
        every: str | timedelta | float | None = None,
        group: Names | Literal[False] | None = None,
        weight: WeightOption = None,
        classes: Iterable[Any] | None = None,
        expected: Mapping[Any, float] | None = None,
        reference: Profile | AnyFrame | pyarrow.Table | None = None,
        test: AnyFrame | pyarrow.Table | None = None,
        rules: NamedRules | None = None,
        period: Moment | None = None,
        max_ratio: float | None = None,
        min_count: int | None = None,
        floors: Mapping[str, float] | None = None,
        ignore: Names = (),
        checks: Iterable[Check] = (),
        seed: int | None = 0,
    ) -> tuple[Frame, Frame]:
        """Set the bad rows aside, and let the gate judge the rest.

        A row is bad if it breaks one of ``rules``, or a constraint of the ``reference``: it has a
        null, a negative or absurd number, blank text, a repeated id or the like, where the
        reference has had none. Of copies, the first stays. The other options are those of `check`.

        Each row is in exactly one part, in its old order. On a LazyFrame, the rows are judged once,
        when the first part is collected and before any row flows.

        Parameters
        ----------
        target
            The column of class labels, if there is one.
        max_share
            The largest share of the rows, or of one class, that may be set aside.

        Returns
        -------
        tuple of Frame
            The good rows, and the bad ones. Those have a further column ``imb_reason``, with the
            first ``"code:column"`` or ``"broken_rule:name"`` that the row breaks.

        Raises
        ------
        CheckError
            With ``too_many_bad_rows`` if more than ``max_share`` would go, since the rest would be
            a biased sample. Also if the good rows fail the gate.

        Examples
        --------
        >>> df = pl.DataFrame({"amount": [*range(99), -5]})
        >>> good, bad = df.imbalance.quarantine(rules={"no refunds": pl.col("amount") >= 0})
        >>> good.height, bad.rows()
        (99, [(-5, 'broken_rule:no refunds')])
        """

    @forwards("profile.run")
    def profile(
        self,
        target: str | None = None,
        *,
        features: Features | None = None,
        kinds: Kinds | None = None,
        segments: Names | None = None,
        time: str | None = None,
        every: str | timedelta | float | None = None,
        group: Names | Literal[False] | None = None,
        weight: WeightOption = None,
    ) -> Profile:
        """Summarize the table in a few kilobytes, to pass as ``reference=`` in place of its rows.

        The profile holds the class counts, every column's name and type, each feature's
        distribution, and which columns go together. It holds no row, and saves no value that only
        a few rows have. A LazyFrame is read at once, in bounded memory.

        Parameters
        ----------
        target
            The column of class labels, if there is one.
        features
            The columns to summarize. By default, all but identifiers and dates.
        kinds
            Overrules the kind of a column, as in ``{"name": "carried"}``. See `features`.
        segments
            Columns such as a region, whose shares a gate then compares one value at a time.
        time
            A Date, Datetime or numeric column. The profile then keeps a history of the latest 120
            periods, or of 672 if they are shorter than a day. From 14 on, a gate counts only what
            is beyond their own differences.
        every
            The length of a period, by default a day: ``"1h"``, ``"1w"`` or a ``timedelta``, or a
            number for a numeric ``time``. Make it as long as the time between two runs of the gate.
        group, weight
            As in `audit`.

        Returns
        -------
        Profile
            Save it with ``to_json``, and add profiles up with ``+`` or ``update``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok"] * 98 + ["fraud"] * 2, "amount": [*range(1, 51)] * 2})
        >>> df.imbalance.profile("y")
        Profile of 100 rows and 2 columns
          y       String  target  'ok' 98%, 'fraud' 2%
          amount  Int64   whole   1 to 50, median 26
        """
