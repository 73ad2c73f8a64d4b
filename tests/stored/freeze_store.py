"""Write a small store and plans with the installed release, and archive them as a fixture.

python freeze_store.py EMPTY_DIRECTORY format_2.tar.xz

The archive also holds `expected.json`, the outputs of that release, for later ones to reproduce.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

DIRECTORY_PLACEHOLDER = "@FOLDER@"
PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("datasets", "dataset_source"),
    ("tags", "value"),
]
PLAN_INPUT_ROW_COUNT = 200


def relocate_store(directory, old_prefix, new_prefix):
    """Rewrite the absolute paths that MLflow keeps in its database."""
    with closing(sqlite3.connect(directory / "mlflow.db")) as store, store:
        for table, column in PATH_COLUMNS:
            statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            store.execute(statement, [old_prefix, new_prefix])


def write_parts_table(path, row_count, seed):
    rng = np.random.default_rng(seed)
    size, heat = rng.normal(size=(2, row_count)).round(3)
    line = rng.choice(["north", "south", "west"], row_count)
    is_cracked = size + 4 * (abs(heat) > 1.2) + (line == "south") + rng.normal(size=row_count) > 2
    ids = [f"p{seed}{index:04}" for index in range(row_count)]
    features = {"part_id": ids, "size": size, "heat": heat, "line": line}
    table = pd.DataFrame({**features, "cracked": np.where(is_cracked, "yes", "no")})
    table.to_csv(path, index=False)


def write_inputs():
    write_parts_table("parts.csv", 400, seed=0)
    write_parts_table("holdout.csv", 1500, seed=1)
    Path("checks.csv").write_text(
        "id,true_label,camera,camera_score_yes,ear\n"
        "1,yes,yes,0.9,no\n2,yes,yes,0.8,yes\n3,yes,no,0.4,yes\n4,yes,no,0.2,no\n"
        "5,no,yes,0.7,no\n6,no,no,0.1,no\n"
    )


def run_command(*arguments):
    process = subprocess.run([sys.executable, "-m", "mars_mlflow", *arguments])
    assert process.returncode in (0, 3), arguments


def populate_store():
    """Log one experiment for each kind of run, and return what the release computes from them."""
    import mlflow

    import mars_mlflow as mars

    settings = ["dataset=parts.csv", "classifiers=dt,lr", "models.dt.max_depth=2"]
    run_command("train", "--experiment", "trained", *settings)
    for run in mlflow.search_runs(
        experiment_names=["trained"],
        filter_string="tags.mars.role = 'classifier'",
        order_by=["attributes.run_name"],
        output_format="list",
    ):
        mlflow.register_model(f"models:/{run.outputs.model_outputs[0].model_id}", "cracks")
    run_command("import", "checks.csv", "--experiment", "imported")
    tree, linear = "models:/cracks/1", "models:/cracks/2"
    models = [f"--model=tree={tree}", f"--model=linear={linear}"]
    run_command("evaluate", "holdout.csv", "--target=cracked", *models, "--experiment=evaluated")
    run_command("combine", "--experiment=evaluated", "--miss-cost=3", "--register=crack-plan")
    run_command("gate", "--experiment=evaluated", "--baseline=tree", "--candidate=linear")

    mlflow.set_experiment("abstaining")
    y_true = ["spam", "spam", "spam", "ham", "ham"]
    mars.log_predictions(
        y_true, ["spam", "unsure", "ham", None, "ham"], name="llm", abstain="unsure"
    )
    mars.log_predictions(y_true, ["ham", "spam", "spam", "spam", "ham"], name="rules")
    mlflow.set_experiment("multilabel")
    y_true = [["AF"], ["AF", "RBBB"], [], ["RBBB"]]
    mars.log_predictions(y_true, [["AF"], ["AF"], ["RBBB"], []], name="network")
    mars.log_predictions(y_true, [[], ["AF", "RBBB"], [], ["RBBB"]], name="rules")

    summaries = {}
    for experiment in ("trained", "imported", "evaluated", "abstaining", "multilabel"):
        (result,) = mars.compare_runs(experiment)
        summaries[experiment] = json.loads(result.summary.to_json(orient="index"))
    holdout = pd.read_csv("holdout.csv").drop(columns=["part_id", "cracked"])
    predictions = {
        uri: mlflow.pyfunc.load_model(uri).predict(holdout).tolist()
        for uri in (tree, linear, "models:/crack-plan/1")
    }
    return {"summaries": summaries, "predictions": predictions}


def generate_binary_plans():
    """Yield a name, a plan and its members' inputs for each rule of a binary plan."""
    import mars_mlflow as mars

    rng = np.random.default_rng(0)
    row_count = 6000
    y_true, subgroup = rng.random(row_count) < 0.15, rng.integers(6, size=row_count)
    is_hard_negative = ~y_true & (subgroup == 0)

    def draw_scores(**signals):
        return {name: expit(rng.normal(-2, 1, row_count) + x) for name, x in signals.items()}

    def fit_plan(scores, *names, **goal):
        return mars.compare(y_true * 1, scores).combine(*names, **goal), scores

    noisy = draw_scores(a=2 * y_true, b=1.6 * y_true)
    yield "single", *fit_plan(noisy, "a", miss_cost=3)
    yield "blend", *fit_plan(noisy, min_precision=0.7)
    yield "cascade", *fit_plan(noisy, miss_cost=4, call_cost={"b": 0.05})
    yield "constant", *fit_plan(noisy, miss_cost=1e9)
    specialists = {name: 5 * y_true * (subgroup % 3 == i) for i, name in enumerate("abc")}
    yield "three_members", *fit_plan(draw_scores(**specialists), budget=0.15)
    yield (
        "veto",
        *fit_plan(
            draw_scores(a=4 * (y_true | is_hard_negative), b=-5 * is_hard_negative), miss_cost=2
        ),
    )
    labels = {name: (y_true & (subgroup % 2 == i)) * 1 for i, name in enumerate("ab")}
    yield "union", *fit_plan(labels, miss_cost=5)
    labels = {name: (y_true | (subgroup == i)) * 1 for i, name in enumerate("ab")}
    yield "intersection", *fit_plan(labels, miss_cost=2)

    scores = {**noisy, "a": np.where(subgroup == 1, np.nan, noisy["a"])}
    labels = {name: np.where(np.isnan(x), np.nan, x > 0.3) for name, x in scores.items()}
    result = mars.compare(y_true * 1, labels, scores=scores, abstain="")
    yield "abstaining", result.combine(miss_cost=3), scores


def generate_multiclass_plans():
    """Yield a name, a plan and its members' inputs for each rule of a multiclass plan."""
    import mars_mlflow as mars

    rng = np.random.default_rng(0)
    y_true = rng.integers(4, size=3000)
    logits = {name: 1.5 * np.eye(4)[y_true] + rng.normal(size=(3000, 4)) for name in "ab"}
    probabilities = {name: softmax(x, axis=1) for name, x in logits.items()}
    labels = {name: x.argmax(axis=1) for name, x in logits.items()}
    result = mars.compare(y_true, labels, scores=probabilities)
    yield "soft_vote", result.combine(), probabilities
    yield "confidence_cascade", result.combine(call_cost={"b": 0.08}), probabilities
    labels = {
        name: np.where(rng.random(3000) < 0.7, y_true, rng.integers(4, size=3000)) for name in "abc"
    }
    yield "majority_vote", mars.compare(y_true, labels).combine(), labels


def save_plans():
    """Write `plans/NAME.json`, and return each plan's outputs on a sample of its inputs."""
    Path("plans").mkdir()
    expected = {}
    for name, plan, scores in (*generate_binary_plans(), *generate_multiclass_plans()):
        plan.save(f"plans/{name}.json")
        inputs = {member: scores[member][:PLAN_INPUT_ROW_COUNT] for member in plan.members}
        expected[name] = {
            "inputs": {member: values.tolist() for member, values in inputs.items()},
            "decision_function": plan.decision_function(inputs).tolist(),
            "predict": plan.predict(inputs).tolist(),
        }
    return expected


def archive_directory(directory, archive_path):
    relocate_store(directory, str(directory), DIRECTORY_PLACEHOLDER)
    with closing(sqlite3.connect(directory / "mlflow.db")) as store:
        with store:
            store.execute("UPDATE tags SET value = 'host:1:0' WHERE key = 'mars.process'")
        store.execute("VACUUM")
    with tarfile.open(archive_path, "w:xz") as archive:
        for path in sorted(directory.iterdir()):
            archive.add(path, path.name)


if __name__ == "__main__":
    directory, archive_path = (Path(argument).resolve() for argument in sys.argv[1:])
    os.chdir(directory)
    write_inputs()
    expected = {"plans": save_plans(), **populate_store()}
    Path("expected.json").write_text(json.dumps(expected))
    archive_directory(directory, archive_path)
