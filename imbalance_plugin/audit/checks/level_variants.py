"""Find levels of a text feature that are one value in several spellings."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from imbalance_plugin.audit.checks.disclosure import may_report
from imbalance_plugin.audit.reference import reference_column
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.errors import MOST_LISTED, counted, listed
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.table.names import column_code, series

# A judgement: long lists of names always hold a few variants, and merging levels that have under
# this share of the rows hardly changes a model.
_MIN_SHARE_TO_WARN = 0.05


class LevelVariants(Check):
    """Levels of a text feature differ only in case, spacing or stray punctuation."""

    needs = ("features",)
    needs_target = False
    yields_to = ("numbers_as_text",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        for name in subject.features:
            if subject.schema[name] in TEXT:
                levels = series(subject.sample().rows, name).drop_nulls().alias("level")
                counted_levels = levels.value_counts().cast({"level": pl.String})
                counts = dict(counted_levels.sort("count", "level", descending=True).iter_rows())
                if variants := labels.variants(counts, subject.schema[name]):
                    yield _finding(subject, name, variants, counts)


def _finding(
    subject: Subject, name: str, variants: list[list[str]], counts: dict[str, int]
) -> Finding:
    """Describe the sets of ``variants``, each of which starts with its commonest spelling."""
    sampled = subject.sample().rows.height
    share = sum(counts[level] for spellings in variants for level in spellings) / sampled
    shown = variants[:MOST_LISTED]
    levels = [level for spellings in shown for level in spellings]
    values = pl.Series(levels).cast(subject.schema[name])
    allowed = may_report(subject, name, values, [counts[level] for level in levels])
    named = {level for level, is_allowed in zip(levels, allowed, strict=True) if is_allowed}
    examples = [kept for each in shown if (kept := [level for level in each if level in named])]

    if examples == variants:
        code = labels.merging_code(name, variants)
    else:
        code = f"{column_code(name)}.cast(pl.String).str.strip_chars().str.to_lowercase()"
    including = f", including {'; '.join(map(listed, examples))}" if examples else ""
    # With a reference, a new spelling is reported by the comparison of the levels instead.
    is_notable = share >= _MIN_SHARE_TO_WARN and reference_column(subject, name) is None
    return Finding(
        severity="warning" if is_notable else "info",
        column=name,
        message=f"Column {name!r} spells {counted(len(variants), 'value')} in "
        f"{sum(map(len, variants)):,} ways that differ only in case, spacing or punctuation"
        f"{including}. They are in {percent(share)} of the rows, and each spelling counts as its "
        "own category.",
        remedy=f"If they mean the same, merge them: {code}.",
        evidence={"levels": examples, "values": len(variants), "share": share},
    )
