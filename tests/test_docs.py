"""Run the Python blocks of each page in order. A text block right after one is its output."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import imbalance_plugin as imb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_snippets_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code, shown = block.groups()
        padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks give the page's lines.
        exec(compile(padding + code, str(page), "exec"), names)
        printed = capsys.readouterr().out
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("name", imb.strategies().filter(plugin="builtin_strategies")["name"])
def test_the_table_of_strategies_has_the_true_needs_and_defaults(name):
    page = (ROOT / "docs" / "strategies.md").read_text("utf-8")
    (row,) = [line for line in page.splitlines() if line.startswith(f"| `{name}` |")]
    strategy = imb.strategy(name)
    assert f"| {strategy.needs} |" in row
    for option in inspect.signature(type(strategy)).parameters.values():
        assert f"`{option.name}={option.default!r}`".replace("'", '"') in row
