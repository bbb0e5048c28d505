"""A profile is a stored format: old files load, and odd ones get a clear error."""

import contextlib
import copy
import json
import pickle
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.profile import json_input
from imbalance_plugin.profile.profile import summary_of
from tests.audit.nights import day, days

STORED = Path(__file__).with_name("version1.json")
TEXT = STORED.read_text("utf-8")


def stored_table():
    """The rows of which version1.json was made. Never write that file again."""
    row = pl.int_range(3000)
    return pl.select(
        y=row % 10 == 0,
        customer=row // 3,
        day=pl.date(2025, 1, 1) + pl.duration(days=row % 2),
        amount=(row * 37 % 1000) ** 2 / 8,
        items=pl.when(row % 20 > 0).then(row % 4),
        city=pl.lit(pl.Series(["Łódź", "Nice", "Nice"])).gather(row % 3),
        flag=row % 2,
        email=pl.format("{}@example.org", row),
        policy_number=row * 11,
        vector=pl.concat_arr(row % 7 / 2, row % 5 / 2),
    )


@pytest.mark.slow
def test_a_version_1_file_still_stands_for_its_table():
    profile, table = imb.Profile.from_json(STORED), stored_table()
    assert profile.rows == 3000
    assert summary_of(profile).counts_of("y") == {False: 2700, True: 300}
    today = table.imbalance.profile("y", segments="day", group="customer")
    assert (profile + today).rows == 6000

    def biased(rows):
        reports = []
        rows.imbalance.check(reference=profile, fail_on=[], on_report=reports.append)
        return {finding.column for finding in reports[0].findings if finding.bias}

    assert not biased(table)
    with pytest.warns(imb.SamplingBiasWarning):
        assert biased(table.with_columns(pl.col("amount") * 3, city=pl.lit("Nice"))) == {
            "amount",
            "city",
        }


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=4, ensure_ascii=False),
        lambda text: json.dumps({"comment": "A later key", **json.loads(text)}),
    ],
)
def test_an_edited_file_loads_the_same(tmp_path, change):
    path, original = tmp_path / "{profile}.json", imb.Profile.from_json(TEXT)
    assert imb.Profile.from_json(change(TEXT)) == original
    for encoding in ("utf-8", "utf-16-le"):
        path.write_bytes(change(TEXT).encode(encoding))
        assert imb.Profile.from_json(path) == imb.Profile.from_json(str(path)) == original


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[: len(TEXT) // 2], "cut short"),
        ("", "not valid JSON"),
        ('{"a":' + "[" * 100_000, "not valid JSON"),
        ('{"format_version": 1, "findings": []}', "not a profile"),
        (TEXT.replace('"format_version":1', '"format_version":9'), "format_version 9.*Upgrade"),
        (TEXT.replace('"rows":3000', '"rows":3001'), "do not add up"),
        (TEXT.replace('"Float64"', "\"__import__('os').abort()\""), "dtype.*unknown"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text, "utf-8")
    for source in (text, tmp_path / "bad.json"):
        with pytest.raises(imb.ImbalanceError, match=message):
            imb.Profile.from_json(source)


def test_what_is_no_json_file_is_refused(tmp_path, monkeypatch):
    stored_table().write_parquet(tmp_path / "rows")
    for source in (tmp_path / "rows", tmp_path / "missing.json", tmp_path, "[1]", "a\0", None):
        with pytest.raises(imb.ImbalanceError, match="JSON"):
            imb.Profile.from_json(source)
    monkeypatch.setattr(json_input, "MOST_BYTES", len(TEXT) - 1)
    for source in (STORED, TEXT):
        with pytest.raises(imb.ImbalanceError, match="limit"):
            imb.Profile.from_json(source)


@pytest.mark.parametrize("kind", [imb.Profile, imb.Report])
@pytest.mark.parametrize("start", ["", '{"format_version":1,"rows":'])
def test_a_large_file_of_another_kind_is_refused_cheaply(tmp_path, kind, start):
    text = start + "[" + "{}," * 2_000_000 + "{}]" + "}" * bool(start)
    (tmp_path / "large.json").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(imb.ImbalanceError, match="not a"):
            kind.from_json(tmp_path / "large.json")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * len(text)


def test_damage_anywhere_in_a_report_is_refused_or_does_no_harm():
    table = days(0, 14)
    broken = day(14).with_columns(pl.col("amount") * 100)
    for reference in (table, table.imbalance.profile("y", time="paid_at")):
        report = broken.imbalance.audit("y", reference=reference, segments="country")
        assert report.rates
        assert report.shifts or report.histories
        content = json.loads(report.to_json())
        assert imb.Report.from_json(report.to_json()).to_html() == report.to_html()
        for container, key in list(places(content)):
            original = container[key]
            for container[key] in (None, "x", [None]):
                with contextlib.suppress(imb.ImbalanceError):
                    loaded = imb.Report.from_json(json.dumps(content))
                    assert repr(loaded)
                    assert loaded.to_html()
                    assert loaded.to_frame().height == len(loaded.findings)
            container[key] = original


@pytest.mark.parametrize("key", ["rows", "classes", "findings", "skipped", "notes", "rates"])
def test_a_report_with_a_field_of_a_wrong_type_is_refused(key):
    content = json.loads(stored_table().select("y").imbalance.audit("y").to_json())
    with pytest.raises(imb.ImbalanceError, match=f"damaged.*{key}"):
        imb.Report.from_json(json.dumps({**content, key: "many"}))


def places(node):
    """Yield each container and key of some JSON, with the first two items of each list."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            if isinstance(key, str) or key < 2 or isinstance(node[key], dict):
                yield node, key
                yield from places(node[key])


def test_damage_anywhere_is_refused_or_does_no_harm():
    content, rng, refused = json.loads(TEXT), np.random.default_rng(0), 0
    wrong = [None, -1, 1.5, 10**400, float("nan"), float("inf"), "x", [], [[]], {}, True]
    for container, key in list(places(content)):
        original, container[key] = container[key], wrong[rng.integers(len(wrong))]
        try:
            profile = imb.Profile.from_json(json.dumps(content))
        except imb.ImbalanceError:
            refused += 1
        else:
            assert "6,000 rows" in repr(copy.copy(profile + profile))
        container[key] = original
    assert refused > 150


@pytest.mark.parametrize(
    "values",
    [
        ["1", "true"],
        [True, False],
        [1, 0],
        [1.0, 0.0],
        pl.Series([2**64 - 1, 2**64 - 2], dtype=pl.UInt64),
        [date(2025, 1, 2), date(2025, 1, 1)],
        [float("inf"), 0.1],
        [Decimal("1.10"), Decimal("2.00")],
        [datetime(2025, 1, 1, 5, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)],
        [time(1, 2, 3, 4), time(5)],
        [timedelta(days=1), timedelta(microseconds=-5)],
    ],
    ids=lambda values: repr(values[0]),
)
def test_labels_and_levels_keep_their_types(values):
    table = pl.DataFrame({"x": values})[[0, 0, 1] * 5]
    can_label = type(values[0]) in (str, bool, int, date) or values[0] == 1
    profile = table.imbalance.profile("x") if can_label else table.imbalance.profile(segments="x")
    for loaded in (imb.Profile.from_json(profile.to_json()), pickle.loads(pickle.dumps(profile))):
        counts = summary_of(loaded).counts_of("x")
        assert [(type(level), level, count) for level, count in counts.items()] == [
            (type(values[0]), values[0], 10),
            (type(values[1]), values[1], 5),
        ]
