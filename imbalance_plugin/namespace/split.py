from __future__ import annotations

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods


class SplitMethods(Methods[Frame]):
    def split(
        self, target: str, *, test_size: float = 0.2, seed: int | None = None
    ) -> tuple[Frame, Frame]:
        """Split into ``(train, test)``, with each class within one row of its quota.

        Parameters
        ----------
        target
            The column of class labels. Null is one more stratum.
        test_size
            The share of the rows that go to test.
        seed
            Fixes the result. By default one is drawn at this call.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 998 + [1] * 2})
        >>> train, test = df.imbalance.split("y", seed=0)
        >>> test.height, test["y"].sum()
        (200, 1)
        """
        from imbalance_plugin.split.run import split

        return split(self._frame, target, test_size=test_size, seed=seed)
