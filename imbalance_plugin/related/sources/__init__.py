"""The sources of related rows. If two find the same groups, the one listed first is reported."""

from imbalance_plugin.related.sources.base import GroupSource
from imbalance_plugin.related.sources.columns import Columns
from imbalance_plugin.related.sources.days import Days
from imbalance_plugin.related.sources.near_duplicates import NearDuplicates
from imbalance_plugin.related.sources.periods import RunsInTime
from imbalance_plugin.related.sources.stems import Stems

SOURCES: tuple[type[GroupSource], ...] = (Columns, Stems, NearDuplicates, RunsInTime, Days)

COLUMN_SOURCES: tuple[type[GroupSource], ...] = (Columns, Days)
"""The sources whose groups a column holds as it is. A profile can name those."""
