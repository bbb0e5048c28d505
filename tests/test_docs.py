"""Run the Python blocks of each page in order. A text block right after one is its output."""

import ast
import doctest
import inspect
import re
import warnings
from pathlib import Path

import pytest

import imbalance_plugin as imb
from imbalance_plugin.errors import REFUSALS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# These files pair a code with its message before they warn.
_MAKE_WARNINGS = ("assignment", "smote_family")


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_snippets_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code, shown = block.groups()
        padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks give the page's lines.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", imb.ImbalanceWarning)
            exec(compile(padding + code, str(page), "exec"), names)
        printed = capsys.readouterr().out
        if shown and shown.startswith("ImbalanceWarning"):
            printed = "".join(f"ImbalanceWarning: {each.message}\n" for each in caught) + printed
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("name", imb.strategies().filter(plugin="builtin_strategies")["name"])
def test_the_table_of_strategies_has_the_true_needs_and_defaults(name):
    page = (ROOT / "docs" / "reference" / "strategies.md").read_text("utf-8")
    (row,) = [line for line in page.splitlines() if line.startswith(f"| `{name}` |")]
    strategy = imb.strategy(name)
    assert f"| {strategy.needs} |" in row
    for option in inspect.signature(type(strategy)).parameters.values():
        assert f"`{option.name}={option.default!r}`".replace("'", '"') in row


def test_each_promise_names_tests_that_exist():
    page = (ROOT / "docs" / "reference" / "promises.md").read_text("utf-8")
    promises = re.split(r"^## \d+\. ", page, flags=re.MULTILINE)[1:]
    assert len(promises) == 11
    for promise in promises:
        named = re.findall(r"`([\w/]+\.py)::(\w+)`", promise)
        assert named, promise
        for file, test in named:
            assert f"def {test}(" in (ROOT / "tests" / file).read_text("utf-8")


def warning_codes():
    """Find each text in the source that stands first in a call to warn, or before a message."""
    for file in [*ROOT.glob("imbalance_plugin/**/*.py"), *ROOT.glob("hooks/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            places = []
            if isinstance(node, ast.Call) and re.search(r"warn(ing)?$", ast.unparse(node.func)):
                places = [getattr(each, "orelse", each) for each in node.args]
            elif isinstance(node, ast.Tuple) and len(node.elts) == 2:
                is_message = isinstance(node.elts[1], ast.Call | ast.JoinedStr)
                places = node.elts[:1] * (is_message and file.stem in _MAKE_WARNINGS)
            for place in places:
                if isinstance(place, ast.Constant) and re.fullmatch("[a-z_]+", str(place.value)):
                    yield place.value


def test_the_table_of_codes_has_each_code_with_its_kinds():
    page = (ROOT / "docs" / "reference" / "codes.md").read_text("utf-8")
    rows = re.findall(r"^\| \[`(\w+)`\]\(.+?\) \| (.+?) \| .+ \| .+ \|$", page, re.MULTILINE)
    kinds = {
        "finding": set(imb.checks().filter(plugin="builtin_checks")["name"]),
        "warning": set(warning_codes()),
        "refusal": set(REFUSALS),
    }
    assert rows == [
        (code, ", ".join(kind for kind, codes in kinds.items() if code in codes).capitalize())
        for code in sorted(set().union(*kinds.values()))
    ]
