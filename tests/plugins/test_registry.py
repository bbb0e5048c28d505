import subprocess
import sys

import polars as pl
import pytest

import imbalance_plugin as imb
from tests.tables import blobs, sizes, warned

pytestmark = pytest.mark.usefixtures("fresh_registry")

OFFER = """
import imbalance_plugin as imb

@imb.hookimpl
def {hook}():
    return {{"{name}": lambda: imb.strategy("{acts_as}")}}
"""

WRAPPER = """
import imbalance_plugin as imb

@imb.hookimpl({}=True)
def imbalance_strategies():
    return (yield)
"""


def offer(name, acts_as="random_over", hook="imbalance_strategies"):
    return OFFER.format(name=name, acts_as=acts_as, hook=hook)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install plugins as real distributions, each a module with an entry point."""

    def install(**sources):
        for name, code in sources.items():
            (tmp_path / f"{name}_module.py").write_text(code)
            info = tmp_path / f"{name}_package-1.0.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}_package\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text(f"[imbalance_plugin]\n{name} = {name}_module\n")
            sys.modules.pop(f"{name}_module", None)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def resampled(name):
    return sizes(blobs(90, 60).imbalance.resample("y", name))


def status(name):
    return imb.plugins().filter(name=name).select("status", "reason").row(0)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(3)", "SystemExit"),
        (offer("x").replace("return", "1 / 0; return"), "ZeroDivisionError"),
        (offer("x", hook="imbalance_strategy"), "Did you mean 'imbalance_strategies'"),
        (offer("x").replace("@imb.hookimpl", ""), "hookimpl"),
        (offer("x").replace("return", "return [] and"), "must return a dict"),
        (WRAPPER.format("wrapper"), "is a wrapper"),
        (WRAPPER.format("hookwrapper"), "is a wrapper"),
    ],
    ids=[
        "import",
        "exit",
        "hook raises",
        "misspelt",
        "unmarked",
        "wrong type",
        "wrapper",
        "old wrapper",
    ],
)
def test_a_broken_plugin_warns_once_and_spares_the_others(install, code, reason):
    install(broken=code, sound=offer("mine"))
    with warned("plugin_failed") as messages:
        assert resampled("mine") == resampled("smote") == [90, 90]
    assert messages["plugin_failed"].count("'broken'") == 1
    assert status("broken")[0] == "failed"
    assert reason in status("broken")[1]
    with pytest.raises(imb.ImbalanceError, match="Not loaded: 'broken'"):
        resampled("x")


@pytest.mark.parametrize("name", ["smote", "svm_smote"])
def test_a_shipped_name_always_means_ours(install, name):
    install(aaa=offer(name, acts_as="random_under"))
    assert resampled(name) == [90, 90]
    assert resampled(f"aaa:{name}") == [60, 60]


def test_a_contested_name_needs_its_plugin(install):
    install(one=offer("mine"), two=offer("mine", acts_as="random_under"))
    with pytest.raises(imb.PluginError, match="'one:mine', 'two:mine'"):
        resampled("mine")
    assert (resampled("one:mine"), resampled("two:mine")) == ([90, 90], [60, 60])


@pytest.mark.parametrize("blocked", ["loud", "other, loud_package", "*"])
def test_a_blocked_plugin_is_never_imported(install, monkeypatch, blocked):
    install(loud=offer("mine"))
    monkeypatch.setenv("IMBALANCE_PLUGIN_BLOCK", blocked)
    assert (status("loud")[0], status("svm_smote")[0]) == ("blocked", "loaded")
    assert "loud_module" not in sys.modules


def test_svm_smote_arrives_only_through_its_entry_point(monkeypatch):
    monkeypatch.setenv("IMBALANCE_PLUGIN_BLOCK", "svm_smote")
    assert "svm_smote" not in imb.strategies()["name"]


def test_registering_again_replaces_the_plugin():
    for acts_as, expected in [("random_over", 90), ("random_under", 60)]:

        class Notebook:
            name = acts_as

            @imb.hookimpl
            def imbalance_strategies(self):
                return {"mine": lambda: imb.strategy(self.name)}

        imb.register(Notebook())
        assert resampled("mine") == [expected] * 2
    assert imb.strategies().filter(name="mine")["plugin"].to_list() == ["Notebook"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, imbalance_plugin; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "polars" in loaded
    assert not loaded & {"numpy", "scipy", "sklearn", "pyarrow", "imbalance_hooks"}


def test_the_listings_name_what_runs_with_a_sentence_for_each():
    table = pl.DataFrame({"x": range(100), "y": [0] * 80 + [1] * 20})
    report = table.imbalance.audit("y", ignore=imb.checks()["name"].to_list())
    assert set(report.skipped) == set(imb.checks()["name"])
    assert not report.findings
    assert set(imb.detectors()["name"]) == {"robust_z", "isolation_forest", "autoencoder"}
    for listing in (imb.checks(), imb.detectors(), imb.strategies()):
        assert listing["summary"].str.ends_with(".").all()
