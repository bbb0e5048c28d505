"""Detect whether the files that a query scans have changed between two reads.

A *stamp* records a file's size, times and checksum. If the size and times are the same, the file is
unchanged. If only the times differ, the checksum tells a rewrite from a ``touch``. For an object on
S3, the stamp is its ETag.
"""

from __future__ import annotations

import glob
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from imbalance_plugin.lazy import Scan

# Each limit holds the checksums to a few percent of the time that Polars takes to read the files.
_WHOLE_BYTES = 32 * 2**20
_WHOLE_TEXT_BYTES = 2**30
_PARQUET_SAMPLE_BYTES = 4 * 2**20
_BLOCK_BYTES = 2**16  # It fits in the processor's cache.

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Stamps:
    """The files of some scans, as they were at one moment."""

    def __init__(self, parts: Sequence[_LocalFiles | _S3Objects]) -> None:
        self._parts = parts

    @classmethod
    def of(cls, scans: Sequence[Scan]) -> Stamps | None:
        """Record the files' present state, or return None if some of them cannot be checked."""
        parts = [(_S3Objects if _is_url(scan.paths[0]) else _LocalFiles).of(scan) for scan in scans]
        watched = [part for part in parts if part is not None]
        return cls(watched) if len(watched) == len(parts) else None

    def first_changed(self) -> str | None:
        return next((file for part in self._parts for file in part.changed()), None)

    def has_file_within(self, destinations: Sequence[str]) -> bool:
        """Return whether one of the files is at one of these paths, or in a folder below it."""
        prefixes = tuple(_as_prefix(each) for each in destinations)
        files = (file for part in self._parts for file in part.files)
        return bool(prefixes) and any(_as_prefix(file).startswith(prefixes) for file in files)


@dataclass(frozen=True)
class _FileStamp:
    status: os.stat_result
    stride: int | None
    """The checksum covers one block in every so many. Without a stride, there is no checksum."""
    checksum: int | None

    def matches(self, file: str) -> bool:
        then, now = self.status, Path(file).stat()
        if now.st_size != then.st_size:
            return False
        is_untouched = (now.st_ino, now.st_mtime_ns) == (then.st_ino, then.st_mtime_ns)
        # A copy can keep the time of modification, but not the time of the last change of status.
        if self.stride is None or (is_untouched and now.st_ctime_ns == then.st_ctime_ns):
            return is_untouched
        return _checksum(file, self.stride) == self.checksum


@dataclass(frozen=True)
class _LocalFiles:
    files: dict[str, _FileStamp]

    @classmethod
    def of(cls, scan: Scan) -> _LocalFiles | None:
        try:
            found = {file: Path(file).stat() for file in _local_files(scan)}
            # Polars skips empty files, such as _SUCCESS. A pipe has no size either.
            found = {file: status for file, status in found.items() if status.st_size}
            stride = _stride(scan.format, sum(status.st_size for status in found.values()))
            files = {
                file: _FileStamp(status, stride, stride and _checksum(file, stride))
                for file, status in found.items()
            }
        except OSError:
            return None
        return cls(files) if files else None

    def changed(self) -> Iterator[str]:
        for file, stamp in self.files.items():
            try:
                if not stamp.matches(file):
                    yield file
            except OSError:
                yield file


@dataclass(frozen=True)
class _S3Objects:
    scan: Scan
    files: dict[str, str | None]

    @classmethod
    def of(cls, scan: Scan) -> _S3Objects | None:
        # With other credentials, only Polars knows how to reach the store.
        has_key = "access_key_id" in scan.s3_options or (
            scan.has_default_credentials and "AWS_ACCESS_KEY_ID" in os.environ
        )
        if not (has_key and scan.paths[0].startswith("s3://")):
            return None
        try:
            files = dict(_etags(scan))
        except Exception:  # For example, the key may read objects but not list them.
            return None
        return cls(scan, files) if files and all(files.values()) else None

    def changed(self) -> Iterator[str]:
        now = dict(_etags(self.scan))
        return (url for url, etag in self.files.items() if now.get(url) != etag)


def _is_url(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def _local(path: str) -> Path:
    return Path(path.removeprefix("file://")).expanduser().absolute()


def _as_prefix(path: str) -> str:
    return (path if _is_url(path) else _local(path).resolve().as_posix()).rstrip("/") + "/"


def _local_files(scan: Scan) -> Iterator[str]:
    for path in map(_local, scan.paths):
        matches = glob.glob(str(path), recursive=True, include_hidden=True) if scan.is_glob else []  # noqa: PTH207
        for each in matches or [str(path)]:
            walk = os.walk(each, followlinks=True)
            inside = [Path(folder, name) for folder, _, names in walk for name in names]
            files = inside if Path(each).is_dir() else [Path(each)]
            yield from (str(file) for file in files if not file.name.startswith(scan.hidden))


def _stride(file_format: str, total_bytes: int) -> int | None:
    """Return ``n`` to checksum one block in every ``n``, or None for no checksum."""
    if total_bytes <= (_WHOLE_TEXT_BYTES if file_format in ("Csv", "NDJson") else _WHOLE_BYTES):
        return 1
    # Parquet's footer has the size and the statistics of each column of each row group, so a
    # sample that includes it shows nearly any rewrite. In other formats, a sample would not.
    return total_bytes // _PARQUET_SAMPLE_BYTES if file_format == "Parquet" else None


def _checksum(file: str, stride: int) -> int:
    """Return the CRC of one block in every ``stride``, counted from the end, where a footer is."""
    checksum = 0
    with Path(file).open("rb", buffering=0) as opened:
        for end in range(opened.seek(0, os.SEEK_END), 0, -stride * _BLOCK_BYTES):
            start = opened.seek(max(0, end - _BLOCK_BYTES))
            checksum = zlib.crc32(opened.read(end - start), checksum)
    return checksum


def _etags(scan: Scan) -> Iterator[tuple[str, str | None]]:
    from obstore.store import S3Store

    options: Any = scan.s3_options
    client: Any = {"allow_http": True, **scan.client_options}
    retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
    stores: dict[str, S3Store] = {}
    for url in scan.paths:
        bucket, _, key = url.removeprefix("s3://").partition("/")
        if bucket not in stores:
            stores[bucket] = S3Store(
                bucket, config=options, client_options=client, retry_config=retries
            )
        fixed, *rest = re.split(r"(\*\*/|\*\*|\*|\?|\[.*?\])", key) if scan.is_glob else [key]
        folder = fixed.rpartition("/")[0] if rest else key.rstrip("/")
        found = [each for page in stores[bucket].list(folder or None) for each in page]
        if rest:
            pattern = re.escape(fixed) + "".join(map(_as_regex, rest))
            found = [each for each in found if re.fullmatch(pattern, each["path"])]
        elif not found:  # It names one object.
            found = [stores[bucket].head(key)]
        for each in found:
            if each["size"] and not each["path"].rpartition("/")[2].startswith(scan.hidden):
                yield f"s3://{bucket}/{each['path']}", each["e_tag"]


def _as_regex(piece: str) -> str:
    if piece.startswith("["):
        return piece.replace("[!", "[^")
    return _WILDCARDS.get(piece) or re.escape(piece)
