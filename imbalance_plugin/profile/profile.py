"""The public face of a profile."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from imbalance_plugin.profile import json_format, text
from imbalance_plugin.profile.summary import Summary


class Profile:
    """A small summary of a table, which stands in for it wherever ``reference=`` is taken.

    Make one with ``df.imbalance.profile``. ``a + b`` stands for the rows of both tables, and
    ``sum(profiles)`` works too.

    It holds no row, and no level of an identifier or of nearly unique text. It does hold the names
    of other levels, and quantiles, which are values from the table.

    Examples
    --------
    >>> monday = pl.DataFrame({"y": ["ok"] * 9 + ["fraud"], "amount": range(10)})
    >>> tuesday = pl.DataFrame({"y": ["ok"] * 30, "amount": range(30)})
    >>> (monday.imbalance.profile("y") + tuesday.imbalance.profile("y")).rows
    40
    """

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    @property
    def rows(self) -> int:
        """The number of rows that it stands for."""
        return self._summary.rows

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the profile as strict JSON text, and write it to ``path`` if one is given.

        Examples
        --------
        >>> import json
        >>> json.loads(pl.DataFrame({"x": [1, 2]}).imbalance.profile().to_json())["format_version"]
        1
        """
        content = json_format.written(self._summary)
        json_format.require_within_limit(content)
        if path is not None:
            Path(path).write_text(content, encoding="utf-8")
        return content

    @classmethod
    def from_json(cls, path_or_text: str | os.PathLike[str]) -> Profile:
        """Load what `to_json` gave, from a file or from the text itself. This runs no code.

        Raises
        ------
        ImbalanceError
            If it is cut short, damaged, no profile, over 64 MB, or from a newer release.

        Examples
        --------
        >>> profile = pl.DataFrame({"y": [0, 0, 1]}).imbalance.profile("y")
        >>> imb.Profile.from_json(profile.to_json()) == profile
        True
        """
        return cls(json_format.parsed(json_format.text_of(path_or_text)))

    def __add__(self, other: Profile) -> Profile:
        if not isinstance(other, Profile):
            return NotImplemented
        return Profile((self._summary + other._summary).shrunk())

    def __radd__(self, other: int) -> Profile:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For sum().

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.__getstate__())

    def __repr__(self) -> str:
        return text.render(self._summary)

    # A pickle holds the stored format, so it loads whatever becomes of the classes inside.
    def __getstate__(self) -> str:
        return json_format.written(self._summary)

    def __setstate__(self, state: Any) -> None:
        self._summary = json_format.parsed(state)


def summary_of(profile: Profile) -> Summary:
    """Open a profile, for the package's own use."""
    return profile._summary
