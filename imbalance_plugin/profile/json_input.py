"""Read the JSON of a saved profile or report, and check its types, without trusting the file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from imbalance_plugin.errors import ImbalanceError, type_name

# A profile takes about 3 KB a column, or 15 KB with a history, so this allows for thousands.
MOST_BYTES = 64 * 2**20

Content = TypeVar("Content")
Loaded = TypeVar("Loaded")


class _Head(msgspec.Struct):
    """What tells the kinds of file apart. All else is skipped, and so takes no memory."""

    format: str | None = None
    format_version: int = 0
    findings: msgspec.Raw = msgspec.Raw()

    @property
    def kind(self) -> str | None:
        if self.format == "imbalance-plugin profile":
            return "profile"
        return "report" if self.findings else None


def loaded(
    text: str | bytes,
    kind: str,
    newest: int,
    layout: type[Content],
    build: Callable[[Content], Loaded],
) -> Loaded:
    """Check that JSON is of this kind and has this layout, and build an object of its content."""
    remedy = f"Save the {kind} again with its to_json(path)."
    try:
        if isinstance(text, bytes) and (encoding := json.detect_encoding(text)) != "utf-8":
            text = text.decode(encoding)
        head = msgspec.json.decode(text, type=_Head)
    except msgspec.ValidationError as error:
        raise ImbalanceError(f"This JSON is not a {kind}: {error}. {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise ImbalanceError(
            f"The {kind} is not valid JSON, and may have been cut short: {error}. {remedy}"
        ) from None
    if head.kind != kind or head.format_version < 1:
        raise ImbalanceError(f"This JSON is not a {kind}. {remedy}")
    if head.format_version > newest:
        raise ImbalanceError(
            f"The {kind} has format_version {head.format_version}, and this release reads up to "
            f"{newest}. Upgrade imbalance-plugin to a newer release."
        )
    try:
        return build(msgspec.json.decode(text, type=layout))
    except (KeyError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ImbalanceError(f"The {kind} is damaged: {cause[:200]}. {remedy}") from None


def text_of(path_or_text: object, what: str = "profile") -> str | bytes:
    """Return the JSON that was given, or that a file holds, unless it is too large."""
    text: str | bytes
    if isinstance(path_or_text, str) and re.match(r'\ufeff?\s*(\{\s*("|\}|$)|$)', path_or_text):
        text = path_or_text.removeprefix("\ufeff")
    elif isinstance(path_or_text, bytes | bytearray):
        text = bytes(path_or_text)
    elif isinstance(path_or_text, str | os.PathLike):
        try:
            with Path(path_or_text).open("rb") as file:
                size = os.fstat(file.fileno()).st_size or MOST_BYTES  # A pipe has no size.
                text = file.read(min(size, MOST_BYTES) + 1)
        except (OSError, ValueError) as error:
            raise ImbalanceError(
                f"{str(path_or_text)[:200]!r} is neither the JSON of a {what} nor a file that "
                f"can be read: {getattr(error, 'strerror', error)}."
            ) from None
    else:
        raise ImbalanceError(f"from_json takes a path or JSON text; got {type_name(path_or_text)}.")
    require_within_limit(text)
    return text


def require_within_limit(text: str | bytes) -> None:
    if len(text) > MOST_BYTES:
        raise ImbalanceError(
            f"The JSON is larger than {MOST_BYTES // 2**20} MB, the limit for a saved file. "
            "If it is a profile, make it of fewer columns with features=."
        )
