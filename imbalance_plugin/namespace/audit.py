"""The methods of ``df.imbalance`` that audit a table, gate it and profile it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import pyarrow

    from imbalance_plugin.audit.report import Report
    from imbalance_plugin.audit.request import NamedRules
    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.periods import Moment
    from imbalance_plugin.columns.roles import GroupOption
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
        group: GroupOption = None,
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

        A finding that has a ``p_value`` is reported only if its test is significant and its effect
        is large enough to matter (see ``floors``). The tests of a report are corrected together by
        Holm's method, at a level of 1%. That level does not cover the other findings, which rest on
        fixed rules or on control limits. A LazyFrame is read when you call the method, in bounded
        memory.

        Parameters
        ----------
        target
            The column of class labels. Without one, only the checks that need no label run.
        features
            The columns on which rows are compared. The audit looks for leaks in all columns,
            whatever you pass here.
        kinds
            Overrides the inferred kind of some columns, as in ``{"price": "continuous"}``.
            `features` lists the kinds.
        segments
            Columns that divide the rows into segments, such as a region. The segments are compared
            with each other, and with those of ``reference``.
        time
            The column of times along which to look for drift. It may hold dates, datetimes, ISO
            text or numbers.
        every
            The length of a period: a duration such as ``"1w"`` or ``"1mo"``, a ``timedelta``, or a
            number if ``time`` holds numbers. By default, the length is chosen to give at most 12
            periods.
        group
            Columns that identify groups of related rows, such as a customer's id. The tests allow
            for the fact that such rows are not independent. By default the groups are inferred.
            Pass ``False`` to treat the rows as independent.
        weight
            The column of row weights, which are used in shares and distances. By default it is
            ``sample_weight``, both in this frame and in ``reference``, unless those weights only
            balance the classes. Pass ``False`` to use no weights.
            A column that you name also weights a reference frame that has it.
        classes
            The complete list of labels. A listed label that is absent is a finding, and so is a
            label that is not listed.
        expected
            The share of each class in the population, as in ``{"fraud": 0.002}``.
        reference
            A frame or a `Profile` that represents the population. It does not need the target
            column. A profile supplies its own ``features``, ``segments``, ``group`` and history. A
            frame supplies a history if it has the column ``time``.
        test
            The held-out rows. The audit checks that they share no rows or groups with this frame.
        rules
            Boolean expressions that every row must satisfy, as a list or as a dict that names them.
            A rule that is false in some row gives the error ``broken_rule``. A null result does not
            break a rule.
        period
            The period that this run should cover, given as any moment within it. Rows of another
            period give the finding ``stale_rows``. The reference may already hold this period, as
            it does in a rerun.
        max_ratio
            The highest acceptable ratio of the largest class to the smallest. A higher ratio is an
            error.
        min_count
            The fewest rows that a class may have. A smaller class is an error.
        floors
            The smallest effect size that is reported. Set it for a code, as in ``{"label_drift":
            2}``, or for a code and a column, as in ``{"covariate_shift:amount": 0.5}``.
        ignore
            The codes of the checks to skip. To skip a check for one column only, pass
            ``"code:column"``.
        checks
            Additional `Check` objects to run. An instance of a registered check's class replaces
            that check. Any other check takes its class name, in snake case, as its code.
        seed
            The seed of the samples and folds that the checks draw.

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
        group: GroupOption = None,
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
        """Return the frame unchanged, but warn or raise if it has the faults that `audit` finds.

        This is the *gate* of a pipeline. It runs the checks that need only the target, and the
        checks whose inputs you pass, such as ``reference``. On a LazyFrame the checks run at each
        collect, before any row is written, so a failed gate leaves an existing output file as it
        was. The options that are not described here are those of `audit`.

        Parameters
        ----------
        target
            The column of class labels. Without one, only the checks that need no label run.
        fail_on
            The findings that raise an error. By default, those with the severity error do. Pass
            ``"warning"`` to raise on warnings too, or a list of codes to raise on those too. A
            check that you list runs even without ``features``. With ``[]`` nothing raises, and
            errors are issued as warnings.
        on_report
            A function that is called with the `Report` of each run, whether it passed or failed. It
            is called before any warning or error is issued. Each warning also carries its finding,
            in the attribute ``finding``.

        Returns
        -------
        Frame
            The frame, unchanged.

        Raises
        ------
        CheckError
            If a finding fails the gate, a check crashes, or a comparison cannot run. The error's
            ``report`` holds all findings.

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
        group: GroupOption = None,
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
        """Separate the bad rows from the good ones, and then run `check` on the good ones.

        A row is bad if it breaks one of ``rules``, or if it has a defect that the ``reference`` has
        never had. Such defects include a null, a negative or extreme number, blank text and a
        repeated id. Of several duplicate rows, the first is kept as good. The options that are not
        described here are those of `check`.

        Each row goes to exactly one of the two parts, and rows keep their order. On a LazyFrame,
        the rows are divided once, when the first part is collected and before any row is written.

        Parameters
        ----------
        target
            The column of class labels, if there is one.
        max_share
            The largest share of the rows, or of any one class, that may be set aside.

        Returns
        -------
        tuple of Frame
            The good rows and the bad rows. The bad rows have an additional column, ``imb_reason``.
            It names the first check that the row failed, as ``"code:column"`` or
            ``"broken_rule:name"``.

        Raises
        ------
        CheckError
            If the good rows fail the gate. It is also raised, with the finding
            ``too_many_bad_rows``, if more than ``max_share`` of the rows are bad, because the rest
            would be a biased sample.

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
        group: GroupOption = None,
        weight: WeightOption = None,
    ) -> Profile:
        """Summarize the table in a small `Profile`, which can replace its rows as a ``reference``.

        The profile holds the class counts, the name and dtype of each column, the distribution of
        each feature, and the associations between columns. It holds no rows, and values that only a
        few rows have are withheld when it is saved. A LazyFrame is read when you call the method,
        in bounded memory.

        Parameters
        ----------
        target
            The column of class labels, if there is one.
        features
            The columns whose distributions are summarized. By default, those that `features` does
            not list as ``carried``.
        kinds
            Overrides the inferred kind of some columns, as in ``{"name": "carried"}``. `features`
            lists the kinds.
        segments
            Columns that divide the rows into segments, such as a region. A gate then compares the
            share of each segment.
        time
            The column of times. It may hold dates, datetimes, ISO text or numbers. With it, the
            profile keeps a history of the latest 120 periods, or of the latest 672 if a period is
            shorter than a day. Once the history has 14 periods, a gate reports only changes that
            exceed the usual variation between them.
        every
            The length of a period: a duration such as ``"1h"`` or ``"1w"``, a ``timedelta``, or a
            number if ``time`` holds numbers. By default it is one day. Choose the time between two
            runs of the gate.
        group, weight
            As in `audit`.

        Returns
        -------
        Profile
            Save it with ``to_json``. Combine two profiles with ``+``, or with ``update`` if the
            second should replace some periods of the first.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok"] * 98 + ["fraud"] * 2, "amount": [*range(1, 51)] * 2})
        >>> df.imbalance.profile("y")
        Profile of 100 rows and 2 columns
          y       String  target  'ok' 98%, 'fraud' 2%
          amount  Int64   whole   1 to 50, median 26
        """
