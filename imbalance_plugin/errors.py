"""What we raise, what we warn, and the phrases that such messages share."""

from __future__ import annotations

import difflib
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Message = str | Callable[[], str]
"""A warning's text, or a function that writes it if it is going to be shown."""
Warn = Callable[[str, Message], None]
"""Takes a warning's code and its message."""

_MOST_OF_A_KIND = 10
_PACKAGE_NAMES = {"polars": "Polars", "pyarrow": "PyArrow", "numpy": "NumPy", "scipy": "SciPy"}
# For each file, the warnings shown so far. Python's default filter shows each only once.
_shown: dict[str, dict[Any, Any]] = {}


class ImbalanceError(ValueError):
    """The input or an option cannot give a right result."""

    # Polars makes an error from a lazy step its own cause. Hide that loop: it would break any code
    # that follows causes, as pickle does once Dask is imported.
    @property
    def __cause__(self) -> BaseException | None:
        cause = super().__cause__
        return None if cause is self else cause

    @__cause__.setter
    def __cause__(self, cause: BaseException | None) -> None:
        vars(BaseException)["__cause__"].__set__(self, cause)


class PluginError(ImbalanceError):
    """A plugin broke its contract, or its name is ambiguous."""


class ImbalanceWarning(UserWarning):
    """The result is right, but may surprise you. ``code`` names the cause.

    If it comes from ``check``, ``finding`` is the `Finding` behind it, and otherwise None.
    """

    finding: Any = None

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class SamplingBiasWarning(ImbalanceWarning):
    """The rows differ from the population that they should stand for."""


@dataclass(frozen=True)
class Caller:
    """The user's line that asked for a step.

    A lazy step runs later and on another thread, where ``stacklevel`` finds nothing useful. So
    each method notes its caller first, and warns through it.
    """

    filename: str
    line: int
    module: str

    @classmethod
    def find(cls) -> Caller:
        """Return the nearest line on the stack that is neither ours nor Polars'."""
        frame = inspect.currentframe()
        while frame is not None:
            module = str(frame.f_globals.get("__name__", ""))
            if module.partition(".")[0] not in ("imbalance_plugin", "polars"):
                return cls(frame.f_code.co_filename, frame.f_lineno, module)
            frame = frame.f_back
        return cls("<unknown>", 0, "")

    def warn(
        self, code: str, message: Message, category: type[ImbalanceWarning] = ImbalanceWarning
    ) -> None:
        self.issue(category(_text(message), code))

    def issue(self, warning: ImbalanceWarning) -> None:
        """Every warning of the package leaves through here."""
        shown = _shown.setdefault(self.filename, {})
        warnings.warn_explicit(warning, type(warning), self.filename, self.line, self.module, shown)

    @contextmanager
    def gathering(self) -> Iterator[Warn]:
        """Warn as the block ends, so that a thousand groups do not give a thousand warnings."""
        gathered: dict[str, dict[Message, None]] = {}
        yield lambda code, message: gathered.setdefault(code, {}).update({message: None})
        for code, distinct in gathered.items():
            messages = [*map(_text, list(distinct)[:_MOST_OF_A_KIND])]
            if unshown := len(distinct) - len(messages):
                messages[-1] += f" The same goes for {unshown:,} more."
            for message in messages:
                self.warn(code, message)


def _text(message: Message) -> str:
    return message if isinstance(message, str) else message()


def listed(values: Iterable[object], most: int = 10) -> str:
    """Quote values for a message, cutting a long list short."""
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def quoted(value: object) -> str:
    """Show a label so that ``1``, ``'1'`` and ``'1 '`` can be told apart."""
    return repr(value) if isinstance(value, str) else str(value)


def type_name(value: object) -> str:
    """Give ``list`` or ``a pandas DataFrame``, since several packages have a type of that name."""
    package, name = type(value).__module__.partition(".")[0], type(value).__name__
    if package in ("builtins", "__main__"):
        return name
    return f"a {_PACKAGE_NAMES.get(package, package)} {name}"


def counted(count: int, noun: str = "row") -> str:
    """Give ``1 row`` or ``1,200 rows``."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Point to the known name nearest a wrong one, or else list them all."""
    known = list(known)
    folded = {candidate.strip().casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.strip().casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Choose from {listed(known, most=30)}." if known else "There are none to choose from."
