"""Decide from a query's plan whether every read of it gives the same rows in the same order.

The lists below name what is known to be repeatable. Anything else is assumed to vary, so a feature
of a later Polars costs a temporary copy, and never a wrong result.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from imbalance_plugin.lazy import OUR_NAME

_FILE_SCAN = re.compile(r"(Parquet|Csv|Ipc|NDJson) SCAN \[(?!open-file|\d+ in-mem bytes)")
# The lines of a plan that hold no expression.
_FIXED_LINE = re.compile(
    rf"{_FILE_SCAN.pattern}|DF \[|simple π|WITH_COLUMNS:$|FROM$|PROJECT |ESTIMATED ROWS|ROW.INDEX"
    r"|SLICE|RENAME|UNNEST|EXPLODE|CACHE|PLAN \d|(END )?HCONCAT|$"
    rf"|(END )?UNION(\[maintain_order: true\])?$|(RESOLVER\[name: |PYTHON\[){OUR_NAME}\b"
)
_EXPRESSION_LINE = re.compile(r"\[|SELECT |FILTER ")
_QUOTED = re.compile(r'(?<=[(\[ ])"[^"]*"(?=[)\],. ]|$)')
_CALL = re.compile(r"((?:\b(?:str|dt|list|arr|struct|bin|cat)\.)?[\w:]+)\(")

# As `explain` spells them. Sums and means are absent, since their last bits depend on the order in
# which threads finish. So is all that may break ties freely, such as `max_by` and `sort_by`.
_FUNCTIONS = {
    "": """
        col field element alias when then otherwise cast strict_cast to_physical coalesce as_struct
        is_null is_not_null is_nan is_not_nan is_finite is_infinite is_in is_between is_close not
        fill_null replace replace_strict hash cut
        abs negate sign pow sqrt cbrt exp log log1p round round_sig_figs floor ceil clip
        sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh degrees radians
        all_horizontal any_horizontal min_horizontal max_horizontal sum_horizontal mean_horizontal
        len count null_count min max int_range repeat reverse shift diff
        Datetime Duration Decimal Enum Categorical List Array Struct
    """,
    "str.": """
        contains contains_any starts_with ends_with find count_matches extract extract_all
        extract_groups len_bytes len_chars lowercase uppercase titlecase to_lowercase to_uppercase
        to_titlecase strip_chars strip_chars_start strip_chars_end strip_prefix strip_suffix replace
        replace_all replace_many slice head tail split split_inclusive split_exact splitn pad_start
        pad_end zfill reverse concat_horizontal format strptime to_integer to_decimal
        json_path_match
    """,
    "dt.": """
        year iso_year quarter month week weekday day ordinal_day hour minute second millisecond
        microsecond nanosecond is_leap_year date time datetime duration timestamp to_string truncate
        round offset_by month_start month_end combine replace convert_time_zone replace_time_zone
        cast_time_unit total_days total_hours total_minutes total_seconds total_milliseconds
        total_microseconds total_nanoseconds
    """,
    "list.": "length get contains slice concat join min max sum mean eval to_array",
    "arr.": "length get contains min max sum mean to_list",
    "struct.": "field_by_name rename_fields with_fields",
}
_REPEATABLE = {prefix + name for prefix, names in _FUNCTIONS.items() for name in names.split()}


def is_repeatable(plan: Sequence[str]) -> bool:
    """Return whether all these lines of an unoptimized plan are known to be repeatable."""
    return all(_is_repeatable(line.strip()) for line in plan)


def file_scans(plan: Sequence[str]) -> list[str]:
    """Return the lines that scan files. Each shows its first file, and how many there are."""
    return [line for line in map(str.strip, plan) if _FILE_SCAN.match(line)]


def without_guards(plan: Sequence[str]) -> Iterator[str]:
    """Yield a plan's lines without the branches that `lazy.guarded` adds, which never run."""
    depth = math.inf
    for line in plan:
        indent = len(line) - len(line.lstrip())
        if indent < depth and line.strip():
            depth = indent if line.strip() == "FILTER false" else math.inf
            yield line


def _is_repeatable(line: str) -> bool:
    if not _EXPRESSION_LINE.match(line):
        return bool(_FIXED_LINE.match(line))
    # Polars does not escape quotes. If one is left over, we cannot tell names from functions.
    code = _QUOTED.sub("", line)
    return '"' not in code and _REPEATABLE.issuperset(_CALL.findall(code))
