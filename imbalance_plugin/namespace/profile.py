from __future__ import annotations

from typing import TYPE_CHECKING

from imbalance_plugin.frames.columns import Names
from imbalance_plugin.frames.features import Features, Kinds
from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods

if TYPE_CHECKING:
    from imbalance_plugin.profile.profile import Profile


class ProfileMethods(Methods[Frame]):
    def profile(
        self,
        target: str | None = None,
        *,
        features: Features | None = None,
        kinds: Kinds | None = None,
        segments: Names | None = None,
        group: Names | None = None,
    ) -> Profile:
        """Summarize the table in a few kilobytes, to pass as ``reference=`` in place of its rows.

        The profile holds the class counts and, for each feature, its dtype, kind and nulls, with
        its mean, variance and quantiles or the counts of up to 1,000 levels. It holds no row, and
        no level of an identifier or of nearly unique text. It does hold other level names, and
        quantiles. A LazyFrame is read at once, in bounded memory.

        Parameters
        ----------
        target
            The column of class labels, if there is one.
        features
            The columns to summarize. By default, all but identifiers and dates.
        kinds
            Overrules the kind of a column, as in ``{"name": "carried"}``. See `features`.
        segments
            Columns such as a region, whose shares a gate then compares one value at a time.
        group
            Columns such as a customer's id, whose rows are not independent evidence.

        Returns
        -------
        Profile
            Save it with ``to_json``, and add profiles up with ``+``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok"] * 98 + ["fraud"] * 2, "amount": range(1, 101)})
        >>> df.imbalance.profile("y")
        Profile of 100 rows and 2 columns
          y       String  target  'ok' 98%, 'fraud' 2%
          amount  Int64   whole   1 to 100, median 51
        """
        from imbalance_plugin.profile.run import profile

        return profile(
            self._frame, target, features=features, kinds=kinds, segments=segments, group=group
        )
