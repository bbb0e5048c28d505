"""What is public must keep working, so every change to it shows in `public_surface.txt`.

After a change that is meant, rewrite that file: python -m tests.test_public_surface
"""

import importlib
import inspect
import pickle
import pkgutil
import re
from collections import Counter
from pathlib import Path

import pytest

import imbalance_plugin as imb
from imbalance_plugin.plugin_api import registry

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ["", ".dask", ".sklearn", ".testing"]
# Only we create these, so their constructors are private.
GIVEN = {
    "Comparison",
    "Points",
    "Profile",
    "Report",
    "SmallClasses",
    "StrategyCase",
    "Subject",
    "Task",
}


def public_names():
    for suffix in MODULES:
        module = importlib.import_module(f"imbalance_plugin{suffix}")
        for name in module.__all__:
            yield f"imb{suffix}", name, getattr(module, name)


def parameters(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def documented_attributes(cls):
    """The names in a docstring's Attributes section, and each ``fitted_`` one that it mentions."""
    section = re.search(
        r"^Attributes\n-+\n(.*?)(?=^\w+\n---|\Z)", inspect.getdoc(cls) or "", re.M | re.S
    )
    heads = re.findall(r"^\w[\w, ]*$", section[1] if section else "", re.M)
    docs = "".join(
        part.__doc__ or "" for part in (cls, *filter(inspect.isfunction, vars(cls).values()))
    )
    fitted = re.findall(r"``([a-z]\w*_)``", docs) if hasattr(cls, "get_params") else []
    return {*re.findall(r"\w+", " ".join(heads)), *fitted}


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("imbalance_plugin")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(names | documented_attributes(cls)):
        member = getattr(cls, name, None)
        # scikit-learn adds the set_*_request methods.
        if not name.startswith("_") and not name.endswith("_request"):
            yield name + (parameters(member) if callable(member) else "")


def surface():
    for module, name, value in public_names():
        is_class = inspect.isclass(value)
        is_made = is_class and name not in GIVEN and not issubclass(value, Exception)
        yield f"{module}.{name}" + (
            parameters(value) if is_made or inspect.isfunction(value) else ""
        )
        if is_class:
            yield from (f"{module}.{name}.{member}" for member in members(value))
    for kind in ("strategy", "check", "detector"):
        shipped = [p for p in registry._all() if p.ships_with_us]
        for name, factory in sorted(pair for p in shipped for pair in p.offers[kind].items()):
            yield f"{kind} {name}{parameters(factory)}"


def test_names_and_signatures_are_the_pinned_ones():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_each_public_name_is_in_the_api_reference():
    page = (PINNED.parent.parent / "docs" / "reference" / "api.md").read_text("utf-8")
    shown = [line.rpartition(".")[2] for line in page.splitlines() if line.startswith(":::")]
    assert sorted(shown) == sorted(name for _, name, _ in public_names())


def test_no_public_name_is_also_a_module():
    assert not {each.name for each in pkgutil.iter_modules(imb.__path__)} & set(imb.__all__)
    assert pickle.loads(b"cimbalance_plugin.plugins.strategy\nChain\n.") is imb.Chain
    assert "builtin_strategies" in imb.plugins()["name"]


def test_each_method_of_the_namespace_has_an_example():
    for owner in (imb.Imbalance, imb.ImbalanceExpr):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            assert name.startswith("_") or ">>>" in method.__doc__, name


@pytest.mark.parametrize(("name", "taken_from"), [("check", "audit"), ("quarantine", "check")])
def test_a_gate_takes_every_option_of_the_method_that_it_builds_on(name, taken_from):
    own, taken = (inspect.signature(getattr(imb.Imbalance, n)) for n in (name, taken_from))
    assert set(taken.parameters.values()) < set(own.parameters.values())


@pytest.mark.parametrize("name", ["check", "distribution", "profile", "split"])
def test_dask_has_the_defaults_of_the_namespace(name):
    function = getattr(importlib.import_module("imbalance_plugin.dask"), name)
    local = inspect.signature(getattr(imb.Imbalance, name)).parameters
    for option in inspect.signature(function).parameters.values():
        if option.name not in ("source", "output", "overwrite", "storage_options", "client"):
            assert option.default == local[option.name].default, option.name


def test_no_two_classes_share_a_name():
    files = Path(imb.__file__).parent.rglob("*.py")
    names = Counter(
        name for file in files for name in re.findall(r"(?m)^class (\w+)", file.read_text("utf-8"))
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
