import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mars_mlflow as mars
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.export import write_long_csv

LABELS = ["AF", "RBBB", "ST"]
LISTS = {
    "true_label": [["AF"], ["AF", "RBBB"], [], ["RBBB", "ST"], ["ST"]],
    "a": [["AF"], ["AF"], ["ST"], ["RBBB", "ST"], []],
    "b": [[], ["RBBB", "AF"], [], ["AF"], ["ST"]],
}
COUNTS = {"a": [3, 4, 1], "b": [2, 3, 1]}


def get_counts(result):
    summary = result.summary[["shinethrough_count", "true_positives", "false_positives"]]
    return dict(zip(summary.index, summary.to_numpy().tolist(), strict=True))


def to_indicators(lists):
    return np.array([[label in row for label in LABELS] for row in lists], int)


def join_labels(lists, separator="|"):
    return [separator.join(row) for row in lists]


@pytest.mark.parametrize(
    "form",
    [
        list,
        to_indicators,
        lambda x: to_indicators(x).tolist(),
        lambda x: to_indicators(x).astype(bool),
        lambda x: sparse.csr_matrix(to_indicators(x)),
        lambda x: sparse.coo_array(to_indicators(x)),
        lambda x: pd.DataFrame(to_indicators(x), columns=LABELS),
        lambda x: pd.Series([set(row) for row in x]),
        lambda x: pd.Series([np.array([LABELS.index(label) for label in row]) for row in x]),
        lambda x: [str(row) for row in x],
    ],
)
def test_every_form_in_python_gives_the_same_counts(form):
    result = mars.compare(form(LISTS["true_label"]), {x: form(LISTS[x]) for x in "ab"})
    assert get_counts(result) == COUNTS


def test_forms_mix_and_are_matched_by_index_and_column_name():
    truth = pd.DataFrame(to_indicators(LISTS["true_label"]), columns=LABELS, index=list("vwxyz"))
    a = pd.DataFrame(to_indicators(LISTS["a"]), columns=LABELS, index=truth.index).iloc[::-1, ::-1]
    b = pd.Series(join_labels(LISTS["b"], "; "), truth.index).str.lower()
    assert get_counts(mars.compare(truth, {"a": a, "b": b}, label_separator=";")) == COUNTS


def test_probabilities_are_thresholded_per_label():
    scores = {x: 0.1 + 0.8 * to_indicators(LISTS[x]) for x in "ab"}
    scores["b"] = [np.column_stack([1 - x, x]) for x in scores["b"].T]  # As from predict_proba.
    result = mars.compare(to_indicators(LISTS["true_label"]), scores)
    assert get_counts(result) == COUNTS
    assert result.summary["roc_auc"].notna().all()


@pytest.mark.parametrize(
    ("y_pred", "message"),
    [
        (to_indicators(LISTS["a"]), "have no names"),
        ([["x"], ["y", "z"], [], [], []], "share nothing"),
        ([["AF"], None, [], [], []], "pass abstain="),
        (LISTS["a"][:4], "4 rows"),
    ],
)
def test_predictions_that_do_not_fit_the_lists_are_rejected(y_pred, message):
    with pytest.raises(MarsError, match=message):
        mars.compare(LISTS["true_label"], {"a": y_pred, "b": LISTS["b"]})


@pytest.mark.parametrize(("separator", "blank"), [("|", ""), ("|", "ST"), (";", ""), (",", "ST")])
def test_separated_text_is_rejected_with_the_option_that_reads_it(tmp_path, separator, blank):
    file = tmp_path / "p.csv"
    lists = {name: [*rows, ["RBBB"]] for name, rows in LISTS.items()}
    columns = pd.DataFrame({name: join_labels(rows, separator) for name, rows in lists.items()})
    columns.replace("", blank).to_csv(file, index_label="id")
    with pytest.raises(MarsError) as error:
        mars.compare_table(file)
    assert error.value.fixes[0].options == {"label_separator": separator}
    columns[:5].to_csv(file, index_label="id")
    assert get_counts(mars.compare_table(file, label_separator=separator)) == COUNTS


@pytest.mark.parametrize("both", [[[0, 1], [], [0, 1]], [[0, 1]] * 3])
def test_the_labels_0_and_1_together_are_no_row_of_indicators(both):
    columns = {"true_label": [[0], [], [0, 1]], "a": both, "none": [[]] * 3}
    direct = mars.compare(columns["true_label"], {"a": both, "none": columns["none"]})
    for result in direct, mars.compare_table(pd.DataFrame(columns)):
        assert result.summary["true_positives"].tolist() == [3, 0]


def test_one_hot_labels_with_softmax_are_not_thresholded_as_multilabel():
    with pytest.raises(MarsError, match="argmax"):
        mars.compare(np.eye(3), dict.fromkeys("ab", np.eye(3) / 10 + 0.3))


def test_lists_in_the_metadata_are_no_labels():
    tags = pd.Series([["u", "v"], ["u"], []], name="tags")
    assert mars.compare([0, 1, 1], {"a": [0, 1, 0], "b": [0, 1, 1]}, data=tags).positive == "1"


def test_numbered_labels_between_commas_are_no_decimals():
    frame = pd.DataFrame({"true_label": ["1,0", "2"], "a": ["1,0", "1"], "b": ["0", "2,0"]})
    assert get_counts(mars.compare_table(frame, label_separator=",")) == {
        "a": [1, 2, 1],
        "b": [1, 2, 1],
    }


def test_lists_in_files_need_no_option(tmp_path):
    frame = pd.DataFrame(LISTS)
    frame.to_parquet(tmp_path / "p.parquet")
    frame.to_csv(tmp_path / "p.csv", index=False)
    frame.to_json(tmp_path / "p.jsonl", orient="records", lines=True)
    frame.map(json.dumps).to_csv(tmp_path / "p.tsv", sep="\t", index=False)
    frame.map(lambda row: str(np.array(row))).to_csv(tmp_path / "numpy.csv", index=False)
    for source in [frame, *tmp_path.iterdir()]:
        assert get_counts(mars.compare_table(source)) == COUNTS, source


def test_a_first_row_of_rare_lists_is_no_row_of_units(tmp_path):
    frame = pd.DataFrame({name: [LABELS, *rows] for name, rows in LISTS.items()})
    frame.to_csv(tmp_path / "p.csv", index=False)
    assert [mars.compare_table(x).instances for x in (frame, tmp_path / "p.csv")] == [6, 6]


def test_nor_is_a_first_row_of_numbered_labels(tmp_path):
    (tmp_path / "p.csv").write_text("true_label,a,b\n1|2,1|2,2|3\n" + "1,2,1\n2,2,3\n" * 10)
    assert mars.compare_table(tmp_path / "p.csv", label_separator="|").instances == 21


def test_rows_without_any_label_are_not_lost_as_blank_lines(tmp_path):
    (tmp_path / "p.csv").write_text("true_label,a,b\nx|y,x,y\n,,\ny,y,\n")
    with pytest.raises(MarsError, match="Add an id column"):
        mars.compare_table(tmp_path / "p.csv", label_separator="|")


def test_files_with_a_column_for_each_label(tmp_path):
    for name, rows in LISTS.items():
        columns = pd.DataFrame(
            0.1 + 0.8 * to_indicators(rows) if name == "b" else to_indicators(rows), columns=LABELS
        )
        columns.sample(frac=1, random_state=ord(name[0])).to_csv(
            tmp_path / f"{name}.csv", index_label="id"
        )
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    result = mars.compare_table(files, truth=tmp_path / "true_label.csv")
    assert get_counts(result) == COUNTS
    assert result.scored == ("b",)


def test_an_export_reads_back_whatever_the_labels_hold(tmp_path):
    special_labels = {"AF": 'a|b, "c"', "RBBB": "it's [é]\\", "ST": "NA"}
    lists = {
        name: [[special_labels[x] for x in row] for row in rows] for name, rows in LISTS.items()
    }
    lists["b"][0] = None
    result = mars.compare(lists.pop("true_label"), lists, abstain="")
    write_long_csv(result.predictions, tmp_path / "p.csv")
    again = mars.compare_table(tmp_path / "p.csv", abstain="")
    assert set(again.classes) == set(special_labels.values())
    pd.testing.assert_frame_equal(again.summary, result.summary)
    assert again.summary["coverage"].tolist() == [1, 0.8]


@pytest.mark.parametrize(
    "labels",
    [
        ["animal|cat", "animal|dog"],
        ["maillot", "maillot, tank suit"],
        ["[0, 5]", "(5, 10]"],
        ["[UNK]", "word"],
        [["cat"], ["dog"]],
    ],
)
def test_classes_that_only_look_like_lists_are_scored(labels):
    result = mars.compare(labels, {"a": labels, "b": labels})
    assert (len(result.classes), result.positives) == (2, 1)
