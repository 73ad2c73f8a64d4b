"""A column of a wide table is a classifier only if it cannot be a feature."""

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.layouts.sources import read_predictions

TRUTH = np.arange(600) % 3 // 2


def build_table(header):
    """A column is right in 85% of the rows, or as its name specifies: `smoker=60`."""
    rng = np.random.default_rng(0)
    columns = {}
    for name, _, right in (word.partition("=") for word in header.split()):
        columns[name] = TRUTH ^ (rng.random(len(TRUTH)) * 100 > int(right or 85))
    special = {"y": TRUTH, "age": rng.integers(20, 60, len(TRUTH))}
    special |= {x: 0.1 + 0.8 * columns[x[:-6]] for x in columns if x.endswith("_score")}
    return pd.DataFrame({name: special.get(name, cells) for name, cells in columns.items()})


@pytest.mark.parametrize(
    "header",
    [
        "y smoker a b",
        "y a smoker b",
        "y old new smoker",
        "y smoker rf svm",
        "y smoker rf a",
        "y rf svm smoker=68",
        "y rf svm smoker",
        "y rf svm smoker=95",
        "y rf smoker svm",
        "y smoker ann bob ann_score bob_score",
        "smoker y ann bob",
        "y age smoker=70 ann bob",
        "y ann smoker=62 bob",
        "y smoker=50 ann bob",
        "y smoker=100 ann bob",
        "y smoker=0 ann bob",
        "y smoker=50 a b",
    ],
)
@pytest.mark.parametrize("truth_is_apart", [False, True])
def test_an_ambiguous_feature_raises_and_suggests_the_classifiers(header, truth_is_apart):
    frame, options = build_table(header), {}
    if truth_is_apart and header[0] == "y":
        frame = frame.rename_axis("id")
        frame, options = frame.drop(columns="y"), {"truth": frame[["y"]][::-1]}
    with pytest.raises(mars.MarsError, match=r'^"smoker" could hold features') as exc_info:
        mars.compare_table(frame, **options)
    without, with_it = (
        mars.compare_table(frame, **options, **x.options) for x in exc_info.value.fixes
    )
    assert len(without.names) == 2
    assert {*with_it.names} - {*without.names} == {"smoker"}


@pytest.mark.parametrize(
    "header", ["y smoker a b", "y a b smoker", "y smoker rf svm", "y rf svm smoker", "y s rf svm"]
)
def test_names_decide_with_too_few_rows_for_the_chi2_test(header):
    with pytest.raises(mars.MarsError, match=r'^"s\w*" could hold features'):
        mars.compare_table(build_table(header)[:12])


@pytest.mark.parametrize(
    "header",
    [
        "y a b c=65",
        "y ann bob carol=78",
        "y age ann bob carol",
        "y doctor cnn",
        "y rf svm ours=60",
        "y rf ann bob",
        "rf svm y",
        "y dummy=50 a b",
        "y rf=100 a b",
        "y net1 net2 net3=50",
        "y cell1 cell2 cell3=60",
        "y ann=50 bob=50 carol=50",
    ],
)
def test_plain_tables_need_no_option(header):
    frame = build_table(header)
    assert mars.compare_table(frame).names == tuple(x for x in frame if x not in ("y", "age"))


def test_a_feature_beside_one_classifier_is_ambiguous_among_several_tables():
    with pytest.raises(mars.MarsError, match=r'^table 1: "smoker" could hold features'):
        mars.compare_table([build_table("y smoker rf"), build_table("y svm")])


def test_an_unlabeled_score_does_not_make_a_feature_a_classifier():
    frame = build_table("y is_new").assign(confidence=0.9)
    with pytest.raises(mars.MarsError, match=r'^"is_new" could hold features'):
        read_predictions([frame])


def test_signed_numbers_are_ambiguous_only_under_a_new_model_name():
    frame, signed = build_table("y rf nb"), np.linspace(-1, 1, len(TRUTH))
    assert mars.compare_table(frame.assign(rf_margin=signed, pitch=signed)).names == ("rf", "nb")
    with pytest.raises(mars.MarsError, match=r'^"svm" could hold features'):
        mars.compare_table(frame.assign(svm=signed))
