"""A plugin's evidence may use the keys that the built-in checks use, with any values."""

import polars as pl
import pytest

import imbalance_plugin as imb
from tests.tables import blobs

TABLE = blobs(300, 100)
EVIDENCE = [
    {"usual": 3},
    {"usual": [1, 2], "statistic": "size"},
    {"usual": None, "statistic": "nulls", "period": 1},
    {"statistic": "size"},
    {"statistic": "level", "lost_share": "most"},
    {"partners": 2},
    {"partners": ["x1"]},
]


class Mine(imb.Check):
    def __init__(self, evidence):
        self.evidence = evidence

    def findings(self, subject):
        for column in ("x0", None):
            yield imb.Finding(column=column, message="Odd.", remedy="Look.", evidence=self.evidence)


@pytest.mark.parametrize("options", [{}, {"reference": TABLE.with_columns(pl.col("x0") * 100)}])
@pytest.mark.parametrize("evidence", EVIDENCE, ids=str)
def test_evidence_is_passed_on_and_changes_nothing_else(evidence, options):
    def audit(evidence):
        checks = [Mine(evidence)]
        return TABLE.imbalance.audit("y", checks=checks, ignore="mine:x1", seed=0, **options)

    report = audit(evidence)
    assert [each.evidence for each in report.findings if each.code == "mine"] == [evidence] * 2
    assert report.to_frame().drop("evidence").equals(audit({}).to_frame().drop("evidence"))
    assert "Odd." in report.to_html()


@pytest.mark.usefixtures("fresh_registry")
def test_a_registered_check_may_share_a_name_and_keys_with_a_built_in():
    class Plugin:
        @imb.hookimpl
        def imbalance_checks(self):
            return {"row_count": lambda: Mine({"usual": 3})}

    imb.register(Plugin)
    with pytest.raises(imb.CheckError, match="Odd"):
        TABLE.imbalance.check("y", fail_on="Plugin:row_count")
