"""Predictions without true labels read as they do with them."""

import numpy as np
import pandas as pd
import pytest

from mars_mlflow import MarsError
from mars_mlflow.io.layouts.sources import read_alignment
from mars_mlflow.options import ReadOptions

ROW_COUNT = 6_000
RNG = np.random.default_rng(0)
SCORES = {"old": RNG.random(ROW_COUNT) ** 4, "new": RNG.random(ROW_COUNT) ** 4}
FLAGS = {name: (x >= 0.5).astype(int) for name, x in SCORES.items()}
WORDS = {name: np.where(x, "fraud", "ok") for name, x in FLAGS.items()}
IDS = {"id": [f"r{x}" for x in range(ROW_COUNT)]}
FEATURES = {"country": RNG.choice(["de", "fr", "uk"], ROW_COUNT), "age": RNG.random(ROW_COUNT) * 90}


def build_long_table(**columns):
    return pd.concat(
        [
            pd.DataFrame({**IDS, "model": name, **{k: v[name] for k, v in columns.items()}})
            for name in SCORES
        ],
        ignore_index=True,
    )


def read_unlabeled(*sources, **options):
    sources = [pd.DataFrame(x) if isinstance(x, dict) else x for x in sources]
    return read_alignment(sources, ReadOptions(**options), is_labeled=False).build()


def add_suffix(columns, suffix):
    return {name + suffix: values for name, values in columns.items()}


LAYOUTS = {
    "wide": (IDS | FLAGS, {}, "1"),
    "no ids": (FLAGS, {}, "1"),
    "words and features": (IDS | FEATURES | WORDS, {}, "fraud"),
    "scores only": (IDS | FEATURES | SCORES, {}, "1"),
    "scores of a named class": (IDS | SCORES, {"positive": "fraud"}, "fraud"),
    "labels and scores": (IDS | WORDS | add_suffix(SCORES, "_score"), {}, "fraud"),
    "class in the name": (IDS | add_suffix(SCORES, "_score_fraud"), {}, "fraud"),
    "name as suffix": (IDS | {f"proba_{k}": v for k, v in SCORES.items()}, {}, "1"),
    "empty truth": (IDS | FLAGS | {"true_label": np.nan}, {"true_column": "true_label"}, "1"),
    "partial truth": (IDS | FLAGS | {"true_label": [1, None] * (ROW_COUNT // 2)}, {}, "1"),
    "named truth": (IDS | FLAGS | {"fraud": FLAGS["old"]}, {"true_column": "fraud"}, "1"),
    "named columns": (IDS | FEATURES | WORDS, {"classifiers": "old,new"}, "fraud"),
    "long": (build_long_table(prediction=WORDS, score=SCORES), {}, "fraud"),
    "long scores": (build_long_table(score=SCORES), {}, "1"),
    "long class scores": (
        build_long_table(score_fraud=SCORES, score_ok={k: 1 - v for k, v in SCORES.items()}),
        {},
        "fraud",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_predicted_positives(layout):
    table, options, positive = LAYOUTS[layout]
    predictions = read_unlabeled(table, **options)
    assert [x.removeprefix("proba_") for x in predictions.names] == ["old", "new"]
    assert len(predictions.classes) == 2
    is_positive = predictions.y_pred == predictions.classes.index(positive)
    assert np.array_equal(is_positive, list(FLAGS.values()))
    assert (predictions.y_true == -1).all()


def test_one_file_per_classifier_is_joined_by_id(tmp_path):
    for seed, name in enumerate(WORDS):
        table = pd.DataFrame(IDS | {"label": WORDS[name]})
        table.sample(frac=1, random_state=seed).to_csv(tmp_path / f"{name}.csv", index=False)
    predictions = read_unlabeled(tmp_path / "old.csv", tmp_path / "new.csv")
    labels = pd.Series(predictions.decode_labels(predictions.y_pred[1]), predictions.ids)
    assert labels[IDS["id"]].tolist() == WORDS["new"].tolist()


def test_a_class_that_is_predicted_once_is_a_class():
    old = np.where(np.arange(ROW_COUNT) == 1, "fraud", "ok")
    assert read_unlabeled({"old": old, "new": ["ok"] * ROW_COUNT}).classes == ("fraud", "ok")


def test_weights_counts_and_groups_are_read():
    extra = {"sample_weight": 2.5, "n": 3, "patient": np.arange(ROW_COUNT) // 2}
    test_set = read_unlabeled(FLAGS | extra, count_column="n", group_column="patient").test_set
    assert (test_set.total_weight, test_set.groups.count) == (7.5 * ROW_COUNT, ROW_COUNT // 2)


def test_label_lists_are_refused():
    with pytest.raises(MarsError, match="one class per row"):
        read_unlabeled({"old": ["['a', 'b']", "[]"] * 20, "new": ["['a']", "[]"] * 20})
