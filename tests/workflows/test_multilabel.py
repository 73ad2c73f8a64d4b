"""Abstentions and multilabel data in the store, `evaluate`, the gate and `train`."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier

import mars_mlflow as mars
from mars_mlflow.errors import MarsError

LABELS = ["AF", "RBBB", "ST"]
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=list("xyz"))
TRUTH = pd.DataFrame(FEATURES.to_numpy() + FEATURES.to_numpy()[::-1] / 2 > 0.3, columns=LABELS) * 1


class RowFunctionModel:
    def __init__(self, function):
        self.function = function

    def predict(self, rows):
        return [self.function(row) for row in rows.itertuples()]


def fit_multilabel_models():
    models = {
        "ovr": OneVsRestClassifier(LogisticRegression()),
        "rf": RandomForestClassifier(5, random_state=0),
    }
    return {name: model.fit(FEATURES[:60], TRUTH[:60]) for name, model in models.items()}


def get_format_versions(workspace):
    return {
        x.info.run_name: x.data.tags["mars.format"] for x in workspace.search_runs("classifier")
    }


def test_only_runs_that_format_1_cannot_hold_are_in_format_2(workspace):
    (workspace.path / "p.csv").write_text("true_label,a,b\n1,1,?\n1,0,1\n0,0,skip\n0,1,0\n")
    workspace.run("import", "p.csv", "--abstain", "skip")
    assert get_format_versions(workspace) == {"a": "1", "b": "2"}
    workspace.run("compare", "--export", "out.csv")
    assert workspace.read_scores()["classifiers"]["b"]["coverage"] == 0.5
    assert workspace.search_runs("classifier")[0].data.metrics["mars/coverage"] == 0.5
    assert "already there" in workspace.run("import", "out.csv", "--abstain", "")
    assert len(workspace.search_runs("classifier")) == 2


def test_logged_multilabel_predictions_equal_their_arrays(workspace):
    truth = TRUTH.assign(rare=0)
    scores = {name: np.random.default_rng(len(name)).random(truth.shape) for name in ("a", "bb")}
    for name, y_score in scores.items():
        mars.log_predictions(truth, y_score, name=name)
    assert set(get_format_versions(workspace).values()) == {"2"}
    (stored,) = mars.compare_runs(log=False)
    direct = mars.compare(truth, scores)
    pd.testing.assert_frame_equal(stored.summary.sort_index(), direct.summary)
    (one,) = mars.compare_runs(positive="ST", log=False)
    assert one.verdict == direct.for_class("ST").verdict

    assert "labels recalled by any classifier" in workspace.run("compare", "--export", "out.csv")
    exported = mars.compare_table("out.csv").summary
    assert exported["true_positives"].to_dict() == direct.summary["true_positives"].to_dict()
    gate = ("gate", "--baseline", "a", "--candidate", "bb", "--max-new-false", "0.01")
    assert "new false positives" in workspace.run(*gate, status=3)


def test_evaluate_takes_a_column_for_each_label():
    models = fit_multilabel_models()
    result = mars.evaluate(models, FEATURES, target=TRUTH, log=False)
    for name, model in models.items():
        expected = f1_score(TRUTH, model.predict(FEATURES), average="macro")
        assert result.summary["f1_macro"][name] == pytest.approx(expected)
    expected = roc_auc_score(TRUTH, models["ovr"].predict_proba(FEATURES), average="micro")
    assert result.summary["roc_auc"]["ovr"] == pytest.approx(expected)
    assert result.scored == ("ovr", "rf")
    one = mars.evaluate(models, FEATURES.join(TRUTH), target=LABELS, positive="ST", log=False)
    pd.testing.assert_frame_equal(one.summary, result.for_class("ST").summary)


def test_evaluate_takes_separated_text_and_rejects_ambiguous_numbered_labels():
    table = FEATURES.assign(tags=["|".join(np.compress(x, LABELS)) for x in TRUTH.to_numpy()])
    words = RowFunctionModel(lambda row: "unsure" if row.x > 1 else ["AF"] * (row.x > 0))
    models, options = (
        {**fit_multilabel_models(), "words": words},
        {"target": "tags", "abstain": "unsure"},
    )
    for _ in ("label_separator", "labels"):
        with pytest.raises(MarsError) as caught:
            mars.evaluate(models, table, **options, log=False)
        options |= caught.value.fixes[0].options
    summary = mars.evaluate(models, table, **options, log=False).summary
    assert summary["true_positives"]["words"] == TRUTH["AF"][FEATURES.x.between(0, 1)].sum()
    assert summary["coverage"]["words"] == pytest.approx((FEATURES.x <= 1).mean())
    assert summary["true_positives"]["rf"] == (models["rf"].predict(FEATURES) * TRUTH).sum().sum()


def test_evaluate_lets_a_model_abstain_when_told_to():
    models = {
        "sure": RowFunctionModel(lambda row: int(row.x > 0)),
        "shy": RowFunctionModel(lambda row: int(row.x > 0) if abs(row.x) > 0.5 else None),
    }
    with pytest.raises(MarsError, match=r"no prediction for \d+ rows.*abstain="):
        mars.evaluate(models, FEATURES, target=TRUTH["AF"], log=False)
    result = mars.evaluate(models, FEATURES, target=TRUTH["AF"], abstain="", log=False)
    assert result.summary["coverage"].tolist() == pytest.approx(
        [1, (FEATURES.x.abs() > 0.5).mean()]
    )


def test_the_commands_evaluate_multilabel_models_and_reject_training(workspace):
    FEATURES.join(TRUTH).to_csv("table.csv", index=False)
    for name, model in fit_multilabel_models().items():
        mlflow.sklearn.save_model(model, name, pip_requirements=[], serialization_format="pickle")
    workspace.run("evaluate", "table.csv", "--model=ovr", "--model=rf", "--target", "AF,RBBB,ST")
    assert workspace.read_scores()["positives"] == TRUTH.sum().sum()
    assert "plan.json" in workspace.run("combine", "--positive", "AF")

    lists = [np.compress(x, LABELS).tolist() for x in TRUTH.to_numpy()]
    FEATURES.assign(label=lists).to_csv("lists.csv", index=False)
    assert "training is for one label per row" in workspace.run_failing(
        "train", "dataset=lists.csv"
    )
