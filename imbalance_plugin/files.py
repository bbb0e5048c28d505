"""Write a file atomically, so that a failure leaves the earlier version as it was."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path


def saved(content: str, path: str | os.PathLike[str] | None) -> str:
    """Return some text, and write it to ``path`` if one is given."""
    if path is None:
        return content
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device cannot be replaced.
        Path(path).write_text(content, encoding="utf-8")
        return content
    file = Path(path).resolve()
    temporary = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as stream:
            if file.exists():
                shutil.copymode(file, temporary)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(file)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
    return content
