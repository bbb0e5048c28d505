"""A program written against 0.1.0 finds every name, attribute and argument that it used."""

import ast
import warnings
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression

import imbalance_plugin as imb
from imbalance_plugin.sklearn import AnomalyClassifier, ResampledClassifier, Sampler
from tests.tables import blobs
from tests.test_public_surface import surface

RELEASED = Path(__file__).with_name("0.1.0").joinpath("public_surface.txt").read_text().splitlines()
# Objects that users are handed, whose classes have no public name.
HANDED = {
    "options": "target features segments time every group classes expected reference test "
    "max_ratio min_count floors seed",
    "sample": "rows classes proportional least independent",
    "model": "threshold_ classes_ estimator_ features predict predict_proba class_scores",
    "ResampledClassifier": "estimator_ classes_",
    "CheckError": "report",
    "ImbalanceWarning": "code",
}


def parameters(line):
    """Return the positional names, each name's default, and whether any other option is taken."""
    spelled = line.partition("(")[2].replace("<factory>", "...") or ")"
    given = ast.parse(f"def f({spelled}: ...").body[0].args
    positional = [each.arg for each in given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = positional + [each.arg for each in given.kwonlyargs]
    texts = [default and ast.unparse(default) for default in defaults]
    return positional, dict(zip(names, texts, strict=True)), bool(given.kwarg)


def test_each_released_call_still_binds_with_the_same_defaults(subtests):
    today = {line.partition("(")[0]: line for line in surface()}
    for line in set(RELEASED) - set(today.values()):
        with subtests.test(line):
            old_order, old, took_any = parameters(line)
            order, new, takes_any = parameters(today[line.partition("(")[0]])
            assert order[: len(old_order)] == old_order
            assert takes_any or not took_any
            assert all(default in (None, new[name]) for name, default in old.items())
            assert all(default for name, default in new.items() if name not in old)


@pytest.fixture
def instances(fresh_registry):
    table, seen = blobs(120, 60), {}

    class Spy(imb.Check):
        def findings(self, subject):
            seen.update(Subject=subject, options=subject.options, sample=subject.sample())
            yield imb.Finding(message="Seen.", remedy="None.", severity="error")

    class Watcher(imb.Strategy):
        def edits(self, task):
            seen.update(Task=task, Points=task.points())
            yield from imb.strategy("random_over").edits(task)

    class Plugin:
        @imb.hookimpl
        def imbalance_checks(self):
            return {"spy": Spy}

    imb.register(Plugin)
    table.imbalance.resample("y", Watcher())
    with pytest.raises(imb.CheckError) as failure, warnings.catch_warnings(action="ignore"):
        table.imbalance.check("y")
    X, y, report = table.drop("y"), table["y"], failure.value.report
    comparison = table.imbalance.compare("y", model="logistic_regression", candidates=[], k=2)
    return seen | {
        "CheckError": failure.value,
        "Report": report,
        "Finding": report.findings[0],
        "ImbalanceWarning": imb.ImbalanceWarning("Careful.", "code"),
        "Comparison": comparison,
        "model": comparison.fit(),
        "Sampler": Sampler().fit(X, y),
        "AnomalyClassifier": AnomalyClassifier("robust_z").fit(X, y),
        "ResampledClassifier": ResampledClassifier(LogisticRegression()).fit(X, y),
    }


def test_instances_have_each_documented_attribute(instances):
    wanted = {tuple(line.partition("(")[0].split(".")[-2:]) for line in [*RELEASED, *surface()]}
    wanted = {pair for pair in wanted if pair[0] in instances}
    wanted |= {(owner, name) for owner, names in HANDED.items() for name in names.split()}
    assert {("Subject", "frame"), ("AnomalyClassifier", "threshold_")} <= wanted
    assert [pair for pair in wanted if not hasattr(instances[pair[0]], pair[1])] == []
