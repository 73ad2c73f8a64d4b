"""Any table can be read by naming its parts, and an error suggests the options."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.cli.fixes import format_cli_fix
from mars_mlflow.cli.flags import build_options
from mars_mlflow.cli.parser import parse_arguments
from mars_mlflow.options import ComparisonOptions
from mars_mlflow.workflows.comparing.tables import compare_sources
from tests.io.cohorts import (
    IDS,
    LABELS,
    PROBABILITIES,
    TRUTH,
    WIDE,
    assert_expected_cohort,
    to_text_labels,
)
from tests.support import Workspace

SOLUTION = pd.DataFrame({"part_id": IDS, "Broken": TRUTH, "Usage": ["Public", "Private"] * 6})
LONG = WIDE.melt(["id", "true_label"], var_name="model", value_name="pred")
NOTES = [f"note {n} of many" for n in IDS]
BITS = np.arange(12) % 2


def build_tables(make):
    """A file for each classifier, the second in another order."""
    frames = {f"{x}.csv": pd.DataFrame(make(LABELS[x], PROBABILITIES[x])) for x in LABELS}
    return frames | {"svm.csv": frames["svm.csv"][::-1]}


def build_ordered_tables(make):
    return {name: frame.sort_index() for name, frame in build_tables(make).items()}


SUBMISSIONS = build_tables(lambda y, p: {"part_id": IDS, "Broken": y})

# The message, the files, what was typed, and what a user would put for the words in capitals.
AMBIGUOUS_TABLES = {
    "no truth, one likely column": (
        'If it is "broken"',
        build_ordered_tables(lambda y, p: {"broken": TRUTH, "prediction": y}),
    ),
    "no truth, several columns": (
        "If it is one of them",
        {"t.csv": WIDE.rename(columns={"true_label": "broken"})},
        "",
        "broken",
    ),
    "no header": ("one of them", {"t.csv": WIDE.to_csv(header=False, index=False)}, "", "column_2"),
    "the truth among the files": ("in solution.csv", SUBMISSIONS | {"solution.csv": SOLUTION}),
    "the truth elsewhere": (
        "a table of its own",
        SUBMISSIONS | {"_key.csv": SOLUTION},
        "",
        "_key.csv",
    ),
    "submissions headed as the truth": (
        "only column of labels or scores",
        build_tables(lambda y, p: {"id": IDS, "target": p})
        | {"solution.csv": pd.DataFrame({"id": IDS, "target": TRUTH})},
    ),
    "decision values beside probabilities": (
        "not probabilities",
        build_tables(
            lambda y, p: {
                "id": IDS,
                "y": TRUTH,
                "score": p if p is PROBABILITIES["rf"] else p - 0.5,
            }
        ),
    ),
    "two truths": (
        "could hold the true labels",
        {"t.csv": LONG.rename(columns={"true_label": "target"}).assign(label=LONG["pred"])},
    ),
    "no predictions": (
        "Cannot infer predicted_column",
        {"t.csv": LONG.rename(columns={"model": "classifier", "pred": "guess"})},
        "",
        "guess",
    ),
    "a feature beside marked classifiers": (
        '"painted" could hold features',
        {
            "t.csv": WIDE.rename(columns=lambda x: f"{x}_pred" if x in LABELS else x).assign(
                painted=BITS
            )
        },
    ),
    "a flag": ('"is_new" could hold features', {"t.csv": WIDE.assign(is_new=BITS)}),
    "numbered features": ('"x1" could hold features', {"t.csv": WIDE.assign(x1=BITS)}),
    "a feature among features": (
        '"smoker" could hold features',
        {"t.csv": WIDE.assign(weight_kg=PROBABILITIES["rf"] * 99.5, smoker=BITS)},
    ),
    "a column name with a comma": (
        '"is_new" could',
        {"t.csv": WIDE.rename(columns={"svm": "SVC(C=1, gamma=2)"}).assign(is_new=BITS)},
    ),
    "rows without a label": (
        'the true label "-100"',
        {"t.csv": pd.concat([WIDE, WIDE[:3].assign(id=[1, 2, 3], true_label=-100)])},
    ),
    "rows that the truth has no label for": (
        'the true label "-1"',
        build_tables(lambda y, p: {"part_id": [*IDS, 1], "Broken": [*y, 0]})
        | {"_key.csv": pd.DataFrame({"part_id": [*IDS, 1], "Broken": [*TRUTH, -1]})},
        "--truth _key.csv",
    ),
    "a feature in other words": ('"paid" could', {"t.csv": WIDE.assign(paid=to_text_labels(BITS))}),
    "a share beside labels": ('"share" could', {"t.csv": WIDE.assign(share=PROBABILITIES["rf"])}),
    "a feature beside probabilities": (
        "For the probabilities alone",
        {
            "t.csv": pd.DataFrame(
                {"y": TRUTH, "sex": BITS, "a": PROBABILITIES["rf"], "b": PROBABILITIES["svm"]}
            )
        },
    ),
    "a feature beside a score": (
        '"smoker" does not follow "score"',
        build_tables(
            lambda y, p: {"id": IDS, "y": TRUTH, "smoker": np.arange(12) // 6, "score": p}
        ),
    ),
    "a lone prediction": ('only "pred"', {"t.csv": WIDE.rename(columns={"rf": "pred"})}),
    "the same unknown headers": (
        "have classifiers named",
        build_tables(lambda y, p: {"id": IDS, "y": TRUTH, "smoker": BITS, "output": y}),
        "",
        "output",
    ),
    "training rows": (
        "both training and held-out",
        {"t.csv": pd.concat([WIDE.assign(id=IDS + 100, part="Train"), WIDE.assign(part="Test")])},
    ),
    "decision values": (
        "not probabilities",
        {
            "t.csv": WIDE[["true_label"]].assign(
                **{f"pred_{x}": 9 * p - 4.5 for x, p in PROBABILITIES.items()}
            )
        },
    ),
    "percentages": (
        "not probabilities",
        build_tables(lambda y, p: {"id": IDS, "y": TRUTH, "score": 100 * p}),
        "",
        "50",
    ),
    "one score for three classes": (
        "need two classes",
        build_tables(
            lambda y, p: {"id": IDS, "y": np.where(TRUTH, 1, 2 * BITS), "pred": p, "said": y}
        ),
        "--positive 1",
        "said",
    ),
    "another order": (
        "matched by their numbers",
        build_tables(lambda y, p: {"y": TRUTH, "pred": y, "site": "lab", "text": NOTES}),
    ),
    "another length": (
        "no ids to match them by",
        {
            "rf.csv": pd.DataFrame({"y": TRUTH, "pred": LABELS["rf"], "n": IDS}).iloc[
                [*range(12), 0]
            ],
            "svm.csv": pd.DataFrame({"y": TRUTH, "pred": LABELS["svm"], "n": IDS}),
        },
        "",
        "n",
    ),
    "folds called id": (
        "make the ids unique",
        build_tables(lambda y, p: {"id": BITS, "y": TRUTH, "pred": y, "specimen": IDS}),
    ),
    "classifiers under an unknown column name": (
        "make the ids unique",
        {"t.csv": LONG.rename(columns={"model": "system"})},
    ),
    "several epochs": (
        "make the ids unique",
        {"t.csv": pd.concat([LONG.assign(epoch=9), LONG.assign(epoch=1, pred=0)])},
    ),
    "a mistyped truth": ('No column "tru"', {"t.csv": WIDE}, "--true-column tru", "true_label"),
    "a mistyped id": ('No column "key"', {"t.csv": WIDE}, "--id-column key", "id"),
    "a mistyped prediction": ('No column "p"', {"t.csv": LONG}, "--predicted-column p", "pred"),
    "a mistyped classifier": (
        'no classifier "smv"',
        {"t.csv": WIDE},
        "--classifiers rf,smv",
        "rf,svm",
    ),
    "a mistyped condition": (
        'No column "st"',
        {"t.csv": WIDE.assign(set="a")},
        "--where st=a",
        "set",
    ),
    "a mistyped value": ('No row has "b"', {"t.csv": WIDE.assign(set="a")}, "--where set=b", "a"),
    "an unclear truth table": (
        "Choose among",
        build_tables(lambda y, p: {"part_id": IDS, "pred": y}) | {"_key.csv": SOLUTION},
        "--truth _key.csv",
        "Broken",
    ),
    "ids that the truth lacks": (
        "no true label for 1 of the 13",
        build_tables(lambda y, p: {"part_id": [*IDS, 1], "Broken": [*y, 0]})
        | {"_key.csv": SOLUTION},
        "--truth _key.csv",
    ),
    "other ids than the truth's": (
        "no true label for 12 of the 12",
        build_tables(lambda y, p: {"id": IDS + 500, "part_id": IDS, "Broken": y})
        | {"_key.csv": SOLUTION.assign(id=IDS)},
        "--truth _key.csv",
        "part_id",
    ),
    "ids that the truth repeats": (
        "conflicting true labels",
        build_tables(lambda y, p: {"id": IDS, "part_id": IDS, "Broken": y})
        | {"_key.csv": SOLUTION.assign(id=7)},
        "--truth _key.csv --true-column Broken",
        "part_id",
    ),
    "ids that the truth has no column for": (
        "are in no column",
        build_tables(lambda y, p: {"uuid": IDS + 500, "part_id": IDS, "Broken": y})
        | {"_key.csv": SOLUTION},
        "--truth _key.csv",
        "part_id",
    ),
    "a counter beside a shuffled truth": (
        "could be matched in two ways",
        build_ordered_tables(lambda y, p: {"index": range(12), "pred": y})
        | {"_key.csv": pd.DataFrame({"idx": range(12), "label": TRUTH})[::-1]},
        "--truth _key.csv",
    ),
    "a feature of the truth table called label": (
        'Both "Broken" and "label"',
        SUBMISSIONS | {"_key.csv": SOLUTION.assign(label=BITS)},
        "--truth _key.csv",
    ),
    "a copy of the truth under another column name": (
        'The "y_true" of "rf" differs',
        build_ordered_tables(
            lambda y, p: {"id": range(12), "part_id": IDS, "y_true": TRUTH, "pred": y}
        )
        | {"_key.csv": SOLUTION[::-1].assign(id=range(12)).drop(columns="Usage")},
        "--truth _key.csv",
        "part_id",
    ),
    "a copy of the truth in another order": (
        "differs from that in",
        build_ordered_tables(
            lambda y, p: {"id": range(12), "part_id": IDS, "Broken": TRUTH, "pred": y}
        )
        | {"_key.csv": SOLUTION[::-1].assign(id=range(12))},
        "--truth _key.csv",
        "part_id",
    ),
}


def run_score(argv):
    arguments = parse_arguments(argv)
    return compare_sources(arguments.files, build_options(ComparisonOptions, arguments))


@pytest.mark.parametrize("case", AMBIGUOUS_TABLES)
def test_the_first_suggested_fix_gives_the_expected_result(case, tmp_path, monkeypatch):
    message, files, typed, answer = (*AMBIGUOUS_TABLES[case], "", "")[:4]
    monkeypatch.chdir(tmp_path)
    for name, table in files.items():
        Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
    argv = ["score", *(name for name in files if name[0] != "_"), *typed.split()]
    with pytest.raises(mars.MarsError, match=re.escape(message)) as exc_info:
        run_score(argv)
    printed = format_cli_fix(exc_info.value.fixes[0], argv).removeprefix("pass ")
    added = shlex.split(re.sub(r"\b(COLUMN|FILE|VALUE|A,B|T)\b", answer, printed))
    if added[0] == "--where" and "--where" in argv:  # The mistyped condition is corrected.
        argv = argv[:-2]
    assert_expected_cohort(run_score([*argv, *added]))


def test_the_second_suggested_fix_keeps_what_the_first_excludes():
    mixed = pd.concat([WIDE.assign(id=IDS + 100, part="train"), WIDE.assign(part="test")])
    for table, shape in (
        (mixed.reset_index(drop=True), (2, 24)),
        (WIDE.assign(is_new=BITS), (3, 12)),
        (WIDE.assign(sgd=PROBABILITIES["svm"] - 0.5), (3, 12)),
        (WIDE.assign(true_label=[-1, *TRUTH[1:]]), (2, 12)),
    ):
        with pytest.raises(mars.MarsError) as exc_info:
            mars.compare_table(table)
        result = mars.compare_table(table, **exc_info.value.fixes[1].options)
        assert result.predictions.y_pred.shape == shape


@pytest.mark.parametrize("name", [None, "pred"])
def test_a_saved_series_keeps_its_header(name, write):
    files = [write(pd.Series(y, name=name).to_csv(), f"{x}.csv") for x, y in LABELS.items()]
    result = mars.compare_table(files, truth=write(pd.Series(TRUTH, name="y").to_csv()))
    assert_expected_cohort(result)
    assert "Skipped" not in " ".join(result.notes)


def test_the_result_opens_with_the_role_of_each_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WIDE.rename(columns={"true_label": "broken", "rf": "label"}).to_csv("t.csv", index=False)
    roles = 'Took "broken" as the true labels; "id" as the row id; "label", "svm" as classifiers.'
    for command in "score", "shinethrough", "occlusion":
        words = command, "t.csv", "--true-column", "Broken", "--no-png", "--out", command
        assert roles in Workspace(tmp_path).run(*words)
    assert json.loads(Path("score/scores.json").read_text())["notes"][0] == roles


def test_import_takes_the_options_too(workspace):
    for name, table in (SUBMISSIONS | {"key.csv": SOLUTION}).items():
        table.to_csv(name, index=False)
    workspace.run("import", *SUBMISSIONS, "--truth", "key.csv")
    (result,) = mars.compare_runs(log=False)
    assert sorted(result.summary["shinethrough_count"]) == [1, 2]
    assert "in key.csv" in " ".join(result.notes)


def test_a_truth_table_without_ids_is_joined_by_order(write):
    truth = write("".join(f"{label}\n" for label in TRUTH), "key.txt")
    tables = [pd.DataFrame({"index": range(12), "prediction": y}) for y in LABELS.values()]
    result = mars.compare_table(tables, truth=truth)
    assert_expected_cohort(result)
    assert "in key.txt, joined by the order of its rows" in " ".join(result.notes)
    assert "key.txt: Found no header" in " ".join(result.notes)


def test_files_of_a_word_on_each_line_keep_their_first_line(write):
    def write_lines(labels, name):
        return write("\n".join(to_text_labels(labels, "false", "true")), f"{name}.txt")

    files = [write_lines(labels, name) for name, labels in LABELS.items()]
    assert_expected_cohort(mars.compare_table(files, truth=write_lines(TRUTH, "key")))


def test_a_fresh_pandas_index_is_not_joined_to_a_shuffled_one_unless_named(write):
    order = np.roll(range(12), 5)
    truth = write(pd.Series(TRUTH, name="y")[order].to_csv())
    files = [write(pd.Series(y, name="pred").to_csv(), f"{x}.csv") for x, y in LABELS.items()]
    with pytest.raises(mars.MarsError, match="two ways") as exc_info:
        mars.compare_table(files, truth=truth)
    assert_expected_cohort(
        mars.compare_table(files, truth=truth, **exc_info.value.fixes[0].options)
    )


def test_a_counter_is_not_joined_to_the_truths_ids():
    truth = pd.DataFrame({"id": range(1, 13), "label": TRUTH})
    assert_expected_cohort(mars.compare_table(pd.DataFrame(LABELS).reset_index(), truth=truth))


def test_a_wide_tables_copy_of_the_truth_is_no_classifier():
    table = WIDE.rename(columns={"id": "part_id", "true_label": "Broken"})
    assert_expected_cohort(mars.compare_table(table, truth=SOLUTION))


def test_rows_may_be_chosen_by_a_column_of_the_truth():
    result = mars.compare_table(list(SUBMISSIONS.values()), truth=SOLUTION, where="Usage=Public")
    assert result.predictions.ids.tolist() == IDS[::2].tolist()
    assert result.predictions.y_true.tolist() == TRUTH[::2].tolist()


def test_true_labels_without_predictions_are_reported():
    truth = pd.Series([*TRUTH, 1], pd.Index([*IDS, 1], name="id"))
    result = mars.compare_table(WIDE.drop(columns="true_label"), truth=truth)
    assert_expected_cohort(result)
    assert "Left out 1 of the 13 rows of the truth table" in " ".join(result.notes)


def test_chosen_rows_keep_their_numbers():
    result = mars.compare_table(WIDE.drop(columns="id").assign(fold=BITS), where={"fold": 1})
    assert result.predictions.ids.tolist() == list(range(1, 12, 2))


def test_a_threshold_applies_to_scores_and_not_to_labels():
    cut = mars.compare_table(WIDE.assign(**PROBABILITIES), threshold=0.44).predictions
    assert cut.y_pred.tolist() == [(p >= 0.44).tolist() for p in PROBABILITIES.values()]
    assert "threshold was not used" in " ".join(mars.compare_table(WIDE, threshold=0.44).notes)


@pytest.mark.parametrize(("positive", "sought"), [(None, "fraud"), ("Legal", "legal")])
def test_a_threshold_applies_to_the_score_of_the_positive_class(positive, sought):
    truth = to_text_labels(TRUTH, "legal", "fraud")
    tables = [
        pd.DataFrame({"y": truth, "fraud": p, "legal": 1 - p}) for p in PROBABILITIES.values()
    ]
    result = mars.compare_table(tables, threshold=0.2, positive=positive)
    scores = {name: x[["fraud", "legal"]] for name, x in zip(result.names, tables, strict=True)}
    for each_way in result, mars.compare(truth, scores=scores, threshold=0.2, positive=positive):
        flagged = each_way.summary[["true_positives", "false_positives"]].sum(axis=1)
        assert flagged[list(scores)].tolist() == [(x[sought] >= 0.2).sum() for x in tables]


def test_the_other_class_probability_raises_and_renaming_fixes_it():
    labels = pd.concat([WIDE.drop(columns="id")] * 20, ignore_index=True).assign(svm=0)
    table = labels.assign(rf=0.9 - 0.8 * labels["rf"], svm=0.1)
    with pytest.raises(mars.MarsError, match=r'lower for "1".* CLASSIFIER_score_CLASS'):
        mars.compare_table(table)
    result = mars.compare_table(table.rename(columns={"rf": "rf_score_0"}))
    expected = mars.compare_table(labels).summary["true_positives"]
    assert dict(result.summary["true_positives"]) == dict(expected)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_scores_saved_as_lists_are_a_score_for_each_class(name, tmp_path):
    logits = [[n, n + np.log(p / (1 - p))] for n, p in enumerate(np.r_[*PROBABILITIES.values()])]
    table = LONG.drop(columns=["id", "pred"]).assign(logits=[list(map(float, x)) for x in logits])
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "t.parquet")
    assert_expected_cohort(mars.compare_table(tmp_path / name), has_scores=True)


def test_lists_of_scores_from_high_to_low_are_neither_classes_scores_nor_ids():
    tables = build_ordered_tables(
        lambda y, p: {"y": TRUTH, "pred": y, "scores": np.sort(np.c_[p, 1 - p])[:, ::-1].tolist()}
    )
    result = mars.compare_table(list(tables.values()))
    assert_expected_cohort(result)
    assert 'Ignored these columns: "scores".' in result.notes


def test_a_threshold_applies_to_integer_ratings_and_must_fit_probabilities():
    ratings = WIDE.assign(**{name: labels + 1 for name, labels in LABELS.items()})
    assert_expected_cohort(mars.compare_table(ratings, threshold=2))
    with pytest.raises(mars.MarsError, match="for probabilities; got 50"):
        mars.compare_table(WIDE.assign(**PROBABILITIES), threshold=50)


def test_numbered_probabilities_that_do_not_add_up_are_classifiers():
    table = pd.DataFrame(
        {"y": TRUTH, "proba_1": PROBABILITIES["rf"], "proba_2": PROBABILITIES["svm"]}
    )
    assert_expected_cohort(mars.compare_table(table), has_scores=True)


def test_classifiers_are_chosen_by_name_in_either_layout():
    marked = WIDE.assign(nb=0).rename(columns={"rf": "rf_pred"})
    for table in marked, pd.concat([LONG, LONG[:12].assign(model="nb")], ignore_index=True):
        result = mars.compare_table(table, classifiers=["rf", "svm"])
        assert result.names == ("rf", "svm")
        assert_expected_cohort(result)
