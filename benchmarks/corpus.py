"""Call each main method with its default options on every table of the corpus.

    python benchmarks/corpus.py [--every N] [--warnings N] [--seed N]

It prints each refusal and raw error, the findings and warnings by code, the tables whose true
units the split keeps whole, and the independent tables in which it finds a group. `--every 10`
takes each tenth table. `--warnings 60` also prints so many warnings, drawn at random, to be read.
"""

import argparse
import random
import warnings
from collections import Counter
from dataclasses import dataclass, field

import polars as pl
from corpus_tables import Entry, entries

import imbalance_plugin as imb

PART = "imb_part"
# These findings restate the class counts, so they are true by construction.
RESTATE_COUNTS = {"class_imbalance", "too_few_minority", "null_labels"}


@dataclass
class Outcome:
    """What the default calls made of one table. Each message is a step, a code and a text."""

    entry: Entry
    refusals: list = field(default_factory=list)
    raw_errors: list = field(default_factory=list)
    findings: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    keeps_units_whole: bool | None = None

    def attempt(self, step, call):
        """Return the result of a call, or None if it fails, and record what it said."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                return call()
            except imb.ImbalanceError as error:
                self.refusals.append((step, error.code, str(error)))
            except (Exception, pl.exceptions.PanicException) as error:
                self.raw_errors.append((step, type(error).__name__, str(error)))
            finally:
                for each in caught:
                    code = getattr(each.message, "code", None)
                    is_raw = code in (None, "check_crashed")
                    said = self.raw_errors if is_raw else self.warnings
                    said.append((step, code, str(each.message)))
        return None

    @property
    def found_a_group(self):
        return any(each[:2] == ("split", "related_rows") for each in self.warnings)


def run(entry, table=None):
    table = entry.load() if table is None else table
    methods, target, outcome = table.imbalance, entry.target, Outcome(entry)
    outcome.attempt("features", lambda: methods.features(target))
    if report := outcome.attempt("audit", lambda: methods.audit(target)):
        shown = (each for each in report.findings if each.severity != "info" and not each.repeats)
        outcome.findings = [("audit", each.code, each.message) for each in shown]
    outcome.attempt("smote", lambda: methods.smote(target, seed=0))

    sizes = {"train": 0.8, "test": 0.2}
    marked = outcome.attempt("split", lambda: methods.with_split(target, sizes, name=PART, seed=0))
    if marked is None:
        return outcome
    if entry.unit:
        parts = pl.DataFrame({"unit": entry.units(table), "part": marked[PART]}).drop_nulls()
        outcome.keeps_units_whole = parts.n_unique() == parts["unit"].n_unique()
    train, test = (marked.filter(pl.col(PART) == part).drop(PART) for part in sizes)
    if saved := outcome.attempt("profile", lambda: train.imbalance.profile(target).to_json()):
        baseline = imb.Profile.from_json(saved)
        outcome.attempt("check", lambda: test.imbalance.check(target, reference=baseline))
    return outcome


def print_messages(title, outcomes, kind):
    messages = [(each.entry, *message) for each in outcomes for message in getattr(each, kind)]
    print(f"\n## {title}: {len(messages)}\n")
    for entry, step, code, text in messages:
        print(f"- {entry}, {step}, {code}: {text}")


def print_codes(outcomes):
    said = (each.findings + each.warnings for each in outcomes)
    tables = Counter(pair for messages in said for pair in {message[:2] for message in messages})
    print(f"\n| Step | Code | Tables, of {len(outcomes)} |\n|---|---|---|")
    for (step, code), count in sorted(tables.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"| `{step}` | `{code}` | {count} |")


def print_groups(outcomes):
    with_unit = [each for each in outcomes if each.entry.unit]
    divided = [str(each.entry) for each in with_unit if not each.keeps_units_whole]
    print(f"\nUnits stay whole in {len(with_unit) - len(divided)} of {len(with_unit)} tables.")
    print(f"They are divided in: {', '.join(divided)}")
    independent = [each for each in outcomes if each.entry.rows_are == "independent"]
    grouped = [str(each.entry) for each in independent if each.found_a_group]
    print(f"\nRows are kept together in {len(grouped)} of {len(independent)} independent tables.")
    print(f"They are: {', '.join(grouped)}")


def print_some_warnings(outcomes, count, seed):
    messages = [
        (each.entry, step, code, text)
        for each in outcomes
        for step, code, text in each.findings + each.warnings
        if code not in RESTATE_COUNTS
    ]
    drawn = random.Random(seed).sample(messages, min(count, len(messages)))
    print(f"\n## {len(drawn)} of the {len(messages)} warnings that do not restate counts\n")
    for number, (entry, step, code, text) in enumerate(drawn, 1):
        print(f"{number}. {entry} ({entry.target}), {step}, {code}: {text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--warnings", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    results = [run(entry) for entry in entries()[:: arguments.every]]
    print_messages("Raw errors", results, "raw_errors")
    print_messages("Refusals", results, "refusals")
    print_codes(results)
    print_groups(results)
    if arguments.warnings:
        print_some_warnings(results, arguments.warnings, arguments.seed)
