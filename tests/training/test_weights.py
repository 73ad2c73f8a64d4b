"""Sample weights, counts and groups in training."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.classifier import sparse_input
from mars_mlflow.training.fitting import train_classifiers
from mars_mlflow.training.job import Job, SplitOptions
from mars_mlflow.training.problem import ProblemReader
from mars_mlflow.training.sample_weights import find_weight_parameter
from mars_mlflow.workflows.train.checking import CheckedJob
from mars_mlflow.workflows.train.objective import Validator

WEIGHTS = np.random.default_rng(1).lognormal(size=240).round(3)
WARDS = np.arange(240) // 6


@pytest.fixture
def read(tmp_path):
    def read(frame, split=None, **options):
        frame.to_csv(tmp_path / "data.csv", index=False)
        job = Job(tmp_path / "data.csv", (), split=SplitOptions(**split or {}), **options)
        return ProblemReader().read(job)

    return read


@pytest.mark.parametrize(
    ("options", "values", "is_normalized"),
    [({"weight_column": "w"}, WEIGHTS, True), ({"count_column": "w"}, WARDS % 4, False)],
)
def test_a_weighted_fit_equals_scikit_learns(table, read, fit, options, values, is_normalized):
    problem = read(table.assign(w=values), **options)
    (fold,), trained = problem.folds, fit(problem, "lr")
    X = table[["x1", "x2", "x3"]]
    X = StandardScaler().fit(X.iloc[fold.train]).transform(X)
    weights = values[fold.train] / (values[fold.train].mean() if is_normalized else 1)
    expected = LogisticRegression().fit(X[fold.train], table.label[fold.train], weights)
    assert trained.rows.scores["sick"] == pytest.approx(
        expected.predict_proba(X[fold.test])[:, 0], abs=1e-6
    )
    assert len(trained.model.predict(table)) == 240  # It does not require the weight column.


@pytest.mark.parametrize("code", ["lr", "svm", "dt"])
def test_the_scale_of_the_weights_changes_no_fit(table, read, fit, code):
    first, scaled = (
        fit(read(table.assign(sample_weight=WEIGHTS * x)), code).rows for x in (1, 1234.567)
    )
    assert first.scores["sick"].tolist() == scaled.scores["sick"].tolist()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: make_pipeline(StandardScaler(with_std=False), make_pipeline(x)),
        lambda x: VotingClassifier([("member", x)], voting="soft"),
        lambda x: GridSearchCV(x, {}, cv=2),
    ],
)
def test_weights_reach_a_nested_estimator(table, wrap):
    X, estimator = table[["x1", "x2"]].to_numpy(), wrap(GaussianNB())
    estimator.fit(X, table.label, **{find_weight_parameter(estimator): WEIGHTS})
    expected = GaussianNB().fit(X, table.label, WEIGHTS)
    assert estimator.predict_proba(X) == pytest.approx(expected.predict_proba(X))
    assert find_weight_parameter(wrap(KNeighborsClassifier())) is None


def test_a_batched_fit_is_weighted(table, monkeypatch):
    monkeypatch.setattr(sparse_input, "_MAX_BATCH_VALUES", 100)
    X, estimator = table[["x1", "x2"]].to_numpy(), GaussianNB()
    sparse_input.fit_estimator(estimator, csr_array(X), WARDS % 2, sample_weight=WEIGHTS)
    assert estimator.var_ == pytest.approx(GaussianNB().fit(X, WARDS % 2, WEIGHTS).var_)


def test_a_network_is_weighted(table, read, fit, needs_keras):
    problem = read(table.assign(sample_weight=(table.label == "sick") * 1.0))
    trained = fit(problem, "cnn", epochs=4, batch_size=10)
    assert set(trained.rows.y_pred) == {"sick"}


@pytest.mark.parametrize(
    ("value", "rows", "message"),
    [(-1, [7], r'"-1\.0" at id 7'), (np.nan, [7], "missing value at id 7"), (0, ..., "every row")],
)
def test_invalid_weights_raise(table, read, value, rows, message):
    weights = WEIGHTS.copy()
    weights[rows] = value
    with pytest.raises(MarsError, match=f"weight_column.*{message}"):
        read(table.assign(sample_weight=weights))


def test_the_default_column_is_never_a_feature(table, read):
    table = table.assign(sample_weight=WEIGHTS, w=WARDS)
    assert "Sample weights: sample_weight (not a feature)" in read(table).choices
    for options in ({}, {"weight_column": "w"}):
        assert "sample_weight" not in read(table, **options).features
    assert not read(table, drop=("sample_weight",)).weights
    with pytest.raises(MarsError, match="second role"):
        read(table, keep=("sample_weight",))


def test_the_reuse_key_depends_on_the_weights_and_their_role(table, read, build):
    table = table.assign(w=WARDS + 1)
    problems = [
        read(table, drop=("w",)),
        read(table, weight_column="w"),
        read(table, count_column="w"),
        read(table.assign(w=WARDS + 2), weight_column="w"),
    ]
    assert len({x.compute_key(build("nb")) for x in problems}) == 4


def test_the_objective_is_weighted(table, read, build):
    problem, classifier = read(table.assign(sample_weight=WEIGHTS)), build("dt", max_depth=1)
    job = Job(problem.source, (), objective="accuracy")
    checked = CheckedJob(job, problem, {problem.compute_key(classifier): classifier})
    validator = Validator(None)
    validator.validate([checked])
    (result,) = train_classifiers(problem.split_for_validation(), [classifier])
    rows = result.rows
    expected = accuracy_score(rows.y_true, rows.y_pred, sample_weight=WEIGHTS[rows.ids])
    assert validator.compute_objective(checked) == pytest.approx(expected)


@pytest.mark.parametrize(
    "split",
    [
        {"kind": "holdout"},
        {"kind": "random"},
        {"kind": "cv"},
        {"kind": "group", "column": "ward"},
        {"kind": "group", "column": "day"},
        {"kind": "time", "column": "day"},
    ],
)
def test_a_group_stays_on_one_side_of_every_split(table, read, split):
    table = table.assign(ward=WARDS, day=(np.arange(240) + 3) // 12)
    problem = read(table, split, group_column="ward", target="label")
    assert "ward" not in problem.features
    assert problem.test_groups.tolist() == WARDS[problem.test_indices].tolist()
    validation = [] if split["kind"] == "cv" else problem.split_for_validation().folds
    for fold in [*problem.folds, *validation]:
        assert not set(WARDS[fold.train]) & set(WARDS[fold.test])


def test_groups_are_detected_unless_turned_off(table, read):
    table = table.assign(session_id=WARDS)
    assert read(table).test_groups.name == "session_id"
    problem = read(table, group_column="none")
    assert problem.test_groups is False
    assert set(WARDS[problem.folds[0].train]) & set(WARDS[problem.folds[0].test])


def test_a_test_file_has_its_own_weights_and_groups(table, read, tmp_path):
    table = table.assign(ward=WARDS, sample_weight=WEIGHTS)
    split = {"kind": "file", "path": str(tmp_path / "test.csv")}
    table[183:].to_csv(split["path"], index=False)
    problem = read(table[:183], split, group_column="ward")
    assert problem.folds[0].train.tolist() == list(range(180))
    assert problem.select_weights(problem.test_indices).sample_weight.tolist() == [*WEIGHTS[183:]]
    table[183:].drop(columns="sample_weight").to_csv(split["path"], index=False)
    problem = read(table[:183], split)
    assert set(problem.select_weights(problem.test_indices).sample_weight) == {1}
    assert "test.csv: No column sample_weight, so each row has a weight of 1" in problem.choices


def test_the_command_stores_and_reports_weights_and_groups(workspace, table):
    table.assign(w=WEIGHTS, ward=WARDS).to_csv("data.csv", index=False)
    options = ("dataset=data.csv", "weight_column=w", "group_column=ward", "split=group")
    output = workspace.run("train", "classifiers=nb,knn", *options)
    assert "Sample weights: w (not a feature)" in output
    assert 'warning: "knn" takes no sample_weight' in output
    stored = " ".join(workspace.run("compare").split())
    assert '"knn" takes no sample_weight, so its fit ignores "w"' in stored
    assert 'share a "ward"' in stored
    assert 'weighted by "w"' in stored.replace("Weighted", "weighted")
