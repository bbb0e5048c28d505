"""The profile of a table, added up from those of its pieces."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from distributed import Client

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._files import Files, Locations
from imbalance_plugin.dask._scan import each_piece
from imbalance_plugin.frames.columns import Names
from imbalance_plugin.frames.features import Features, Kinds
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.run import ProfileRequest


def profile(
    source: Locations,
    target: str | None = None,
    *,
    features: Features | None = None,
    kinds: Kinds | None = None,
    segments: Names | None = None,
    group: Names | None = None,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> Profile:
    """Summarize all files into a `Profile`, to pass later as ``reference=``.

    The options are those of ``df.imbalance.profile``, and ``source``, ``storage_options`` and
    ``client`` those of `distribution`. Counts are the same as on one machine, and quantiles are
    close to those.

    Examples
    --------
    >>> profile("payments.parquet", "fraud").rows
    1000
    """
    cluster = Cluster(client, storage_options)
    files = Files.of(cluster, source)
    request = ProfileRequest.checked(
        files.schema, target, features=features, kinds=kinds, segments=segments, group=group
    )
    return request.profile(functools.partial(each_piece, cluster, files))
