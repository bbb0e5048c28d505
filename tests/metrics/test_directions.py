import polars as pl
import pytest

from imbalance_plugin.compare.scoring import METRICS
from imbalance_plugin.metrics.directions import DIRECTIONS


@pytest.mark.parametrize("metric", METRICS)
def test_a_perfect_model_beats_a_poor_one_in_the_declared_direction(metric):
    def measure(scores):
        rows = pl.DataFrame({"y": [0, 0, 1, 1], "s": scores})
        rows = rows.with_columns(guess=(pl.col("s") > 0.5).cast(pl.Int64))
        figures = rows.imbalance.metrics("y", "guess", score="s").rename({"macro_f1": "f1"})
        return DIRECTIONS[metric].sign * figures[metric].item()

    assert measure([0.1, 0.2, 0.8, 0.9]) > measure([0.1, 0.8, 0.2, 0.9])
