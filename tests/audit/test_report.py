"""The forms of a report, and the charts."""

import json
import sys
from datetime import date
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.charting import inert
from imbalance_plugin.phrases import percent
from tests.audit.cases import cells, codes, labelled

MARKUP = '<script>alert("{{ 1 }}")</script>'
NAME = '"><img src=x>'


@pytest.fixture(scope="module")
def table():
    counts = {date(2025, 1, 5): (0, 300), date(2025, 2, 5): (10, 290), date(2025, 3, 5): (90, 210)}
    return cells("day", counts).with_columns(
        pl.col("y").replace("rare", MARKUP),
        pl.when(pl.col("day").dt.month() < 3).then(pl.lit("</table>")).alias(NAME),
    )


@pytest.fixture(scope="module")
def report(table):
    options = {"expected": {MARKUP: 0.0}, "min_count": 101}
    return table.imbalance.audit("y", segments=NAME, time="day", **options)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_findings_come_worst_first_and_complete(report):
    table = report.to_frame()
    assert table["code"].to_list() == codes(report)
    assert table["severity"].is_sorted()
    assert table["severity"].n_unique() == 3
    assert all(each.message and each.remedy and each.evidence for each in report.findings)
    assert labelled(a=60, b=60).imbalance.audit("y").to_frame().schema == table.schema


def test_json_is_strict(report, tmp_path):
    text = report.to_json(tmp_path / "report.json")
    content = json.loads(text, parse_constant=pytest.fail)
    assert (tmp_path / "report.json").read_text() == text
    assert (content["format_version"], content["sampling_bias"]) == (1, "differs")
    evidence = {each["code"]: each["evidence"] for each in reversed(content["findings"])}
    assert evidence["prevalence_mismatch"]["odds_ratio"] is None  # It is infinite.
    assert evidence["label_drift"]["start"] == "2025-03-05"


def test_the_page_keeps_text_as_text_and_loads_nothing(report):
    for html in (report.to_html(), report._repr_html_()):
        page = Page(html)
        assert not {"script", "img", "link", "iframe"} & {*page.tags}
        assert not {"src", "href"} & page.attributes
        assert "url(" not in html
        for words in (MARKUP, NAME, "</table>", "Classes", "Segments", "Drift", "2025-03-05"):
            assert words in page.text
        assert all(finding.message in page.text for finding in report.findings)


def test_the_text_fits_the_terminal(report, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = str(report)
    assert max(map(len, text.splitlines())) <= 80
    assert text.index("ERROR too_few_minority") < text.index("WARNING") < text.index("INFO")
    assert text.endswith(f"Skipped: {len(report.skipped)} checks. The reasons are in .skipped.")


def test_many_classes_and_findings_are_cut_short():
    table = labelled(**{f"c{i}": 60 + 10 * i for i in range(40)})
    report = table.imbalance.audit("y", expected={f"c{i}": 1 / 40 for i in range(40)})
    assert codes(report).count("prevalence_mismatch") == 10
    assert "kept the strongest 10 of" in str(report)
    assert "28 more" in str(report)
    assert "10 more classes" in report.to_html()


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0%"),
        (1, "100%"),
        (0.5, "50%"),
        (0.1234, "12.3%"),
        (2e-6, "0.0002%"),
        (0.99996, "99.996%"),
    ],
)
def test_a_rare_share_is_never_rounded_away(share, text):
    assert percent(share) == text


def drawn(chart, *fields):
    spec = chart.to_dict()  # This validates it.
    [rows] = spec.get("datasets", {}).values() or [spec["data"]["values"]]
    return [tuple(row[field] for field in fields) for row in rows if row["class"] == inert(MARKUP)]


def test_plots_hold_the_shares_with_zeros(frame, table):
    plot = frame(table).imbalance.plot
    assert drawn(plot("y"), "count", "share") == [(100, 1 / 9)]
    assert drawn(plot("y", by=NAME), "segment", "share") == [
        (inert("</table>"), 1 / 60),
        ("null", 0.3),
    ]
    months = [("2025-01-01", 0), ("2025-02-01", 10), ("2025-03-01", 90)]
    assert drawn(plot("y", time="day", every="1mo"), "period", "count") == months
    assert drawn(plot("y", by=NAME, time="day", every="1mo"), "period", "count") == months


def test_a_plot_that_could_not_be_read_is_refused():
    table = labelled(a=3000, b=3000).with_row_index("row")
    with pytest.raises(imb.ImbalanceError, match="12,000 marks"):
        table.imbalance.plot("y", by="row")
    with pytest.raises(imb.ImbalanceError, match="an id or a measurement"):
        table.imbalance.plot("row")


def test_without_altair_the_error_names_the_extra(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    with pytest.raises(ImportError, match="plot extra"):
        table.imbalance.plot("y")


def test_a_season_is_one_finding():
    month = np.arange(24_000) // 2000
    rate = np.where((month >= 5) & (month <= 7), 0.15, 0.05)
    table = pl.DataFrame({"month": month, "y": np.random.default_rng(0).random(24_000) < rate})
    report = table.imbalance.audit("y", time="month")
    [season] = [each.evidence for each in report.findings if each.code == "label_drift"]
    assert (season["start"], season["periods"], season["rows"]) == (5, 3, 6000)
