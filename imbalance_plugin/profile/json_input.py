"""Read the JSON of a saved profile or report without trusting the file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from imbalance_plugin.errors import ImbalanceError, type_name

# A profile takes about 3 KB a column, or 15 KB with a history, so this allows for thousands.
MOST_BYTES = 64 * 2**20

# Parsed JSON takes about 25 times its size, so a large file without these words is not parsed.
_SIGNS = {"profile": '"imbalance-plugin profile"', "report": '"sampling_bias"'}
# A file under 1 MB is cheap enough to parse anyway, which gives a more exact error.
_SMALL = 2**20

Loaded = TypeVar("Loaded")


def loaded(text: str | bytes, kind: str, newest: int, build: Callable[[Any], Loaded]) -> Loaded:
    """Parse the JSON of this kind of file. Whatever ``build`` raises means that it is damaged."""
    remedy = f"Save the {kind} again with its to_json(path)."
    try:
        text = text.decode(json.detect_encoding(text)) if isinstance(text, bytes) else text
        is_ours = _SIGNS[kind] in text
        content = json.loads(text) if is_ours or len(text) < _SMALL else None
    except (ValueError, RecursionError) as error:
        raise ImbalanceError(
            f"The {kind} is not valid JSON, and may have been cut short: {error}. {remedy}"
        ) from None
    if not (is_ours and isinstance(content, dict)):
        raise ImbalanceError(f"This is not a {kind}'s JSON. {remedy}")
    version = content.get("format_version")
    if type(version) is int and version > newest:
        raise ImbalanceError(
            f"The {kind} has format_version {version}, and this release reads up to {newest}. "
            "Upgrade imbalance-plugin to a newer release."
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError("its format_version is unknown")
        return build(content)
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
