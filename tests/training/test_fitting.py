import os
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mars_mlflow.errors import MarsError
from mars_mlflow.training import parallelism
from mars_mlflow.training.catalog import find_model_files
from mars_mlflow.training.fitting import TrainingFailure, train_classifiers

BUILTIN_CODES = [code for code in find_model_files() if code != "cnn"]


@pytest.fixture
def force_workers(monkeypatch):
    """Call this to treat every table as a large one, on a machine with two cores."""

    def force_workers():
        monkeypatch.setattr(parallelism, "_MIN_PARALLEL_VALUES", 0)
        monkeypatch.setattr(parallelism, "get_core_count", lambda: 2)

    return force_workers


@pytest.mark.parametrize("code", BUILTIN_CODES)
def test_every_built_in_learns_and_scores_the_right_class(
    make_problem, fit, compute_accuracy, table, code
):
    trained = fit(make_problem(table), code)
    assert compute_accuracy(trained) > 0.8
    assert roc_auc_score(trained.rows.y_true == "sick", trained.rows.scores["sick"]) > 0.8


@pytest.mark.parametrize("code", ["rf", "mlp"])
def test_the_seed_alone_decides_the_model(make_problem, fit, table, code):
    problem = make_problem(table)
    first, again, other = (fit(problem, code, seed=x).rows.scores["sick"] for x in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_cross_validation_predicts_out_of_fold_and_keeps_a_model_of_all_rows(
    make_problem, fit, compute_accuracy, table
):
    table["label"] = np.random.default_rng(0).permutation(table.label)
    trained = fit(make_problem(table, kind="cv"), "dt")
    assert list(trained.rows.y_true) == table.label[trained.rows.ids].tolist()
    assert len(trained.rows.ids) == len(table)
    assert compute_accuracy(trained) < 0.65
    assert trained.model.predict(table).tolist() == table.label.tolist()


def test_class_weights_are_keyed_by_label_inside_a_pipeline(make_problem, fit, table):
    problem = make_problem(table.assign(label=np.where(table.label == "sick", 1, 2)))
    weights = {1: 1e-6, 2: 1}
    step = {"_target_": "sklearn.linear_model.LogisticRegression", "class_weight": weights}
    unwrapped = fit(problem, "lr", class_weight=weights)
    nested = fit(problem, "sklearn.pipeline.make_pipeline", _args_=[step])
    assert set(unwrapped.rows.y_pred) == set(nested.rows.y_pred) == {"2"}


def test_a_weighted_class_may_be_absent_from_a_fold(make_problem, fit, compute_accuracy, table):
    table.loc[7, "label"] = "odd"
    assert (
        compute_accuracy(fit(make_problem(table, kind="cv"), "lr", class_weight={"odd": 2})) > 0.85
    )


def test_a_weight_for_no_class_is_rejected_before_training(workspace):
    message = workspace.run_failing("train", "dataset=wine.csv", "models.lr.class_weight={good:2}")
    assert message.startswith("models.lr.class_weight")
    assert '"good"' in message
    assert not workspace.search_runs()


def test_a_warning_is_kept_and_not_printed(make_problem, fit, table, recwarn):
    assert "converge" in fit(make_problem(table), "mlp", max_iter=2).warnings[0]
    assert not recwarn


def test_workers_give_the_same_results_as_this_process(
    make_problem, build, write_user_file, table, force_workers
):
    write_user_file("steps.py", "def halve(X):\n    return X / 2")
    halve = {"_target_": "hydra.utils.get_method", "path": "steps.halve"}
    steps = [
        {"_target_": "sklearn.preprocessing.FunctionTransformer", "func": halve},
        {"_target_": "sklearn.linear_model.SGDClassifier"},
    ]
    problem = make_problem(table, kind="cv", folds=2)
    classifiers = [
        *map(build, ["dt", "lr", "svm", "nb"]),
        build("rf", n_estimators=9),
        build("sklearn.pipeline.make_pipeline", _args_=steps),
    ]

    def collect_results():
        return {
            x.rows.name: (x.rows.scores["sick"].tolist(), x.model.predict(table).tolist())
            for x in train_classifiers(problem, classifiers)
        }

    expected = collect_results()
    force_workers()
    assert collect_results() == expected


def test_single_core_fits_go_to_workers_with_one_thread_each(force_workers):
    force_workers()
    fits = {"a": os.getpid, "b": partial(os.getenv, "OMP_NUM_THREADS"), "threaded": os.getpid}
    results = dict(parallelism.run_fits(fits, {"threaded"}, (), value_count=1))
    assert results["threaded"] == os.getpid() != results["a"]
    assert results["b"] == "1"


def test_a_slow_fit_starts_no_workers_for_the_remaining_fast_fits(monkeypatch):
    monkeypatch.setattr(parallelism, "_WORKER_START_SECONDS", 0)
    monkeypatch.setattr(parallelism, "get_core_count", lambda: 2)
    fits = dict.fromkeys(["dt", "lr", "nb"], os.getpid)
    assert set(dict(parallelism.run_fits(fits, (), {"lr", "nb"}, value_count=1)).values()) == {
        os.getpid()
    }


@pytest.mark.slow
def test_a_worker_crash_raises_mars_error(force_workers):
    force_workers()
    with pytest.raises(MarsError, match="process died"):
        list(
            parallelism.run_fits({"a": partial(os._exit, 1), "b": os.getpid}, (), (), value_count=1)
        )


def test_multithreaded_estimators_are_detected(build):
    threaded = {code for code in BUILTIN_CODES if parallelism.is_multithreaded(build(code))}
    assert threaded == {"rf", "hgb", "knn", "lgbm", "xgb"}
    assert not parallelism.is_multithreaded(build("sklearn.ensemble.AdaBoostClassifier"))
    assert parallelism.is_multithreaded(build("sklearn.linear_model.SGDClassifier", n_jobs=2))


def test_omp_num_threads_limits_the_core_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert parallelism.get_core_count() == 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("def fit(self, X, y): raise RuntimeError('fit failed')", "RuntimeError: fit failed"),
        ("def fit(self, X, y): self.lock = threading.Lock()", "cannot pickle"),
        ("def predict(self, X): return [0.5] * len(X)", "one of the labels"),
        ("def predict(self, X): return [0]", "for each row"),
        ("def predict_proba(self, X): return X[:, :1]", "a column for each class"),
    ],
)
def test_a_failing_classifier_does_not_affect_others(
    make_problem, build, write_user_file, compute_accuracy, table, method, message
):
    write_user_file(
        "faulty.py",
        f"""
        import threading

        class Faulty:
            def fit(self, X, y): X[:] = y[:] = 0
            def predict(self, X): return [0] * len(X)
            {method}
        """,
    )
    failed, forest = train_classifiers(
        make_problem(table), [build("faulty.Faulty"), build("rf", n_estimators=9)]
    )
    assert isinstance(failed, TrainingFailure)
    assert message in failed.error
    assert compute_accuracy(forest) > 0.8


def test_a_failure_is_a_failed_run_and_the_others_are_compared(workspace):
    arguments = (
        "train",
        "dataset=wine.csv",
        "classifiers=dt,nb,knn",
        "models.knn.n_neighbors=5000",
    )
    assert "n_neighbors <= n_samples_fit" in workspace.run_failing(*arguments)
    (failed,) = [run for run in workspace.search_runs() if run.info.status != "FINISHED"]
    assert (failed.info.run_name, failed.info.status) == ("knn(n_neighbors=5000)", "FAILED")
    assert "Traceback" in workspace.download_artifact(failed, "error.txt").read_text()
    assert set(workspace.read_counts()) == {"dt", "nb"}
