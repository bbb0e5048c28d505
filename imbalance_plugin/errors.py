"""The package's exceptions and warnings, and helpers that format values for their messages.

A *refusal* is an error about input that is probably wrong, but might be intended. It has a code,
and `allow` turns it into a warning.
"""

from __future__ import annotations

import difflib
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Message = str | Callable[[], str]
"""A warning's text, or a function that writes it if it is going to be shown."""
Warn = Callable[[str, Message], None]
"""Takes a warning's code and its message."""

REFUSALS = (
    *("label_variants", "placeholder_labels", "numeric_target", "numbers_as_text"),
    *("class_lost", "weights_dropped", "infinite_embedding", "resampled_across_parts"),
    *("stable_part_order", "time_part_order", "stable_decimal_id", "gap_not_marked", "size_moved"),
    *("balancing_weights", "raking_not_converged", "uncovered"),
    *("reference_not_matched", "features_left_out"),
    *("null_predictions", "unknown_predictions", "falling_scores", "not_probabilities"),
    *("related_rows", "resampled_rows", "score_shift", "no_majority", "unmatched_scores"),
)
"""The codes of the refusals that rest on a judgement, which `allow` can overrule."""

MOST_LISTED = 5
"""A message lists at most this many items if each takes several words."""
_MAX_CASES_SHOWN = 3  # More sentences than this make a warning too long to read.
_PACKAGE_NAMES = {"polars": "Polars", "pyarrow": "PyArrow", "numpy": "NumPy", "scipy": "SciPy"}
# For each file, the warnings shown so far. Python's default filter shows each only once.
_shown: dict[str, dict[Any, Any]] = {}
_allowed: ContextVar[frozenset[str]] = ContextVar("allowed", default=frozenset())


class ImbalanceError(ValueError):
    """The call was stopped, because its input or an option cannot give a correct result.

    If the input is only probably wrong, the error is a *refusal*. Its ``code`` then names the
    cause, and you can pass that code to `allow` to go on. For any other error, ``code`` is None.
    """

    code: str | None = None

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
    """The call succeeded, but its result may surprise you. ``code`` names the cause.

    If the warning comes from ``check``, its ``finding`` is the `Finding` behind it. Otherwise that
    is None.
    """

    finding: Any = None

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class SamplingBiasWarning(ImbalanceWarning):
    """The rows differ from the population that they should stand for."""


@contextmanager
def allow(*codes: str) -> Iterator[None]:
    """Turn the refusals with these codes into warnings, for the calls inside a ``with`` block.

    A lazy query or a scikit-learn object that is made inside the block keeps the setting.

    Examples
    --------
    >>> import warnings
    >>> df = pl.DataFrame({"y": ["ok"] * 60 + ["low"] * 30 + ["LOW"] * 5})
    >>> with imb.allow("label_variants"), warnings.catch_warnings(action="ignore"):
    ...     df.imbalance.undersample("y").height
    15
    """
    for code in codes:
        if code not in REFUSALS:
            raise ImbalanceError(
                f"No refusal has the code {code!r}. {suggestion(str(code), sorted(REFUSALS))}"
            )
    with allowing_only(allowed_now().union(codes)):
        yield


@contextmanager
def allowing_only(codes: frozenset[str]) -> Iterator[None]:
    """Allow exactly these refusals inside a block, whatever was allowed outside it."""
    token = _allowed.set(codes)
    try:
        yield
    finally:
        _allowed.reset(token)


def allowed_now() -> frozenset[str]:
    return _allowed.get()


@dataclass(frozen=True)
class Caller:
    """The user's line that asked for a step, and the refusals that were ``allowed`` there.

    A lazy step runs later and on another thread, where ``stacklevel`` finds nothing useful. So
    each method notes its caller first, and warns through it.
    """

    filename: str
    line: int
    module: str
    allowed: frozenset[str] = field(default_factory=allowed_now)

    @classmethod
    def find(cls) -> Caller:
        """Return the nearest line on the stack that is outside this package and Polars."""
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

    def refuse(self, code: str, message: str, warn: Warn | None = None) -> None:
        """Raise, or if the code is allowed, warn. Word the message so that it suits both."""
        if code not in self.allowed:
            error = ImbalanceError(f"{message} To go on anyway, use `with imb.allow({code!r}):`.")
            error.code = code
            raise error
        (warn or self.warn)(code, message)

    def issue(self, warning: ImbalanceWarning) -> None:
        """Emit a warning at the user's line. All of the package's warnings go through here."""
        shown = _shown.setdefault(self.filename, {})
        warnings.warn_explicit(warning, type(warning), self.filename, self.line, self.module, shown)

    def silent(self) -> Caller:
        """Return a caller that issues no warning, for a check that has been made before."""
        return _SilentCaller(self.filename, self.line, self.module, self.allowed)

    @contextmanager
    def gathering(self) -> Iterator[Warn]:
        """Collect warnings, and issue one for each code as the block ends."""
        gathered: dict[str, dict[Message, None]] = {}
        yield lambda code, message: gathered.setdefault(code, {}).update({message: None})
        for code, distinct in gathered.items():
            messages = [*map(_text, list(distinct)[:_MAX_CASES_SHOWN])]
            if unshown := len(distinct) - len(messages):
                messages[-1] += f" The same goes for {unshown:,} more."
            self.warn(code, " ".join(messages))


class _SilentCaller(Caller):
    def issue(self, warning: ImbalanceWarning) -> None:
        pass


def _text(message: Message) -> str:
    return message if isinstance(message, str) else message()


def listed(values: Iterable[object], most: int = 10) -> str:
    """Quote values for a message, cutting a long list short."""
    return shortened(list(values), most, quoted)


def shortened(items: Sequence[Any], most: int, phrase: Callable[[Any], str]) -> str:
    """Put the first few items into words, and say how many more there are."""
    shown = ", ".join(map(phrase, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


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
