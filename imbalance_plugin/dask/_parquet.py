"""Read the schema and the row count of each Parquet file on the workers, and unify the schemas.

Each file is counted separately, because one Polars query cannot count more than 2**32 rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import unquote

import polars as pl

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._listing import Listing
from imbalance_plugin.dask._storage import Address, Storage
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.table.names import column, count_rows, selected

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ParquetFile:
    """A file, with the values of its Hive partition columns as a frame of one row."""

    address: Address
    rows: int
    partition_values: pl.DataFrame

    def scan(self, storage: Storage, schema: pl.Schema, offset: int, rows: int) -> pl.LazyFrame:
        """Scan a range of rows, with the column order and the dtypes of the whole table."""
        stored = _scan(self.address, storage).slice(offset, rows)
        frame = stored.with_columns(pl.lit(each).first() for each in self.partition_values)
        found = frame.collect_schema()
        casts = [column(name).cast(dtype) for name, dtype in schema.items() if found[name] != dtype]
        return selected(frame.with_columns(casts), schema.names()).lazy()


def read_metadata(listing: Listing, cluster: Cluster) -> tuple[pl.Schema, list[ParquetFile]]:
    """Return the schema of the table, and the files that have rows."""
    found = list(cluster.map(_read_footer, ((file, cluster.storage) for file in listing.files)))
    what = f"read the partition folders of {listing.files[0]}"
    values = cluster.storage.attempt(what, _partition_values, listing, found[0][1])
    files, schemas = [], []
    for at, (address, (rows, stored)) in enumerate(zip(listing.files, found, strict=True)):
        if rows:
            files.append(ParquetFile(address, rows, values.slice(at, 1)))
            schemas.append(pl.Schema({**stored, **values.schema}))
    schema = schemas[0] if schemas else pl.Schema({**found[0][1], **values.schema})
    for file, own in zip(files, schemas, strict=True):
        schema = _unified(schema, own, file.address)
    return schema, files


def _scan(file: Address, storage: Storage) -> pl.LazyFrame:
    options = storage.options_for(file)
    return pl.scan_parquet(file.full, glob=False, hive_partitioning=False, storage_options=options)


def _read_footer(file: Address, storage: Storage) -> tuple[int, pl.Schema]:
    scan, what = _scan(file, storage), f"read {file} as Parquet on a worker"
    return storage.attempt(what, lambda: (count_rows(scan), scan.collect_schema()))


def _partition_values(listing: Listing, stored: pl.Schema) -> pl.DataFrame:
    """Parse the Hive partition folders into a frame with one row for each file.

    Polars infers their dtypes as it does those of a CSV file, unless the files store the column.
    """
    if not (listing.partitions and listing.partitions[0]):  # As in Polars, the first file decides.
        return pl.DataFrame()
    names = list(listing.partitions[0])
    for file, own in zip(listing.files, listing.partitions, strict=True):
        if list(own) != names:
            raise ImbalanceError(
                f"The partition folders of {file} differ from those of {listing.files[0]}. Move "
                "one of them, or name the files with a glob, which ignores partition folders."
            )
    texts = {name: [unquote(own[name]) or None for own in listing.partitions] for name in names}
    # The extra column keeps a row of nulls from being a blank line. No folder's name has a slash.
    csv = pl.DataFrame(texts).with_row_index("/").write_csv()
    return pl.read_csv(
        csv.encode(),
        schema_overrides={name: stored[name] for name in names if name in stored},
        null_values=_HIVE_NULL,
        try_parse_dates=True,
        infer_schema_length=None,
    ).drop("/")


def _unified(earlier: pl.Schema, own: pl.Schema, file: Address) -> pl.Schema:
    """Merge a file's schema into that of the earlier files. Null fits any other dtype."""
    unified = pl.Schema()
    for name in {**earlier, **own}:
        in_both = name in earlier and name in own
        if not in_both or (dtype := _common_dtype(earlier[name], own[name])) is None:
            raise ImbalanceError(
                f"The files differ in schema: column {name!r} is {own.get(name, 'missing')} in "
                f"{file}, and {earlier.get(name, 'missing')} in the files before it. Rewrite them "
                "with the same columns and dtypes."
            )
        unified[name] = dtype
    return unified


def _common_dtype(a: Any, b: Any) -> pl.DataType | None:
    """Return the dtype of both if they differ only where one is Null, and otherwise None."""
    if a == b or pl.Null in (a, b):
        return cast(pl.DataType, b if a == pl.Null else a)
    if a == pl.List and b == pl.List:
        inner = _common_dtype(a.inner, b.inner)
        return None if inner is None else pl.List(inner)
    if a == pl.Array and b == pl.Array and a.size == b.size:
        inner = _common_dtype(a.inner, b.inner)
        return None if inner is None else pl.Array(inner, a.size)
    if a == pl.Struct and b == pl.Struct and a.to_schema().keys() == b.to_schema().keys():
        fields: Any = {name: _common_dtype(own, b.to_schema()[name]) for name, own in a}
        return None if any(each is None for each in fields.values()) else pl.Struct(fields)
    return None
