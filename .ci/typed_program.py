"""A user's program, which mypy must accept. It is never run."""

from typing import assert_type

import polars as pl

import imbalance_plugin as imb


def nightly(history: pl.DataFrame, tonight: pl.LazyFrame) -> None:
    baseline = imb.Imbalance(history).profile("fraud", segments="country")
    assert_type(imb.Profile.from_json(baseline.to_json()) + baseline, imb.Profile)
    assert_type(imb.Imbalance(history).audit(reference=baseline), imb.Report)

    checked = imb.Imbalance(tonight).check("fraud", reference=baseline, on_report=print)
    train, test = imb.Imbalance(checked).split("fraud", key="id", bins=[0, 9.5], seed=0)
    assert_type(test, pl.LazyFrame)
    grown = imb.Imbalance(train).smote("fraud", kinds={"age": "whole"}, reweight=True)
    assert_type(grown, pl.LazyFrame)
    assert_type(train.pipe(imb.Imbalance).with_weights(reference=baseline), pl.LazyFrame)


def decide(scored: pl.DataFrame) -> None:
    methods = imb.Imbalance(scored)
    assert_type(methods.resample("fraud", "local_case_control", reweight=True), pl.DataFrame)
    assert_type(methods.with_probability("fraud", "score", fit_on=scored.lazy()), pl.DataFrame)
    assert_type(methods.best_threshold("fraud", "score", costs={"fp": 1, "fn": "amount"}), float)
    assert_type(methods.compare("fraud").fit(calibrate=True).profile_, imb.Profile)
    assert_type(imb.ImbalanceExpr(pl.col("fraud")).ratio(classes=[True, False]), pl.Expr)
    methods.smote("fraud", neighbors=3)  # type: ignore[call-arg]
