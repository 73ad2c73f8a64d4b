import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mars_mlflow as mars
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.sources import read_predictions
from mars_mlflow.options import ReadOptions

LONG = "id,classifier,pred_label,true_label\n"
WIDE = pd.DataFrame(
    {"true_label": [1, 1, 0, 0, 1, 0], "rf": [1, 0, 0, 0, 1, 1], "svm": [0, 1, 1, 0, 1, 0]}
)


def assert_is_wide(read, ids=range(6)):
    assert read.names == ("rf", "svm")
    assert read.ids.tolist() == list(ids)
    assert read.y_true.tolist() == WIDE["true_label"].tolist()
    assert read.y_pred.tolist() == [WIDE["rf"].tolist(), WIDE["svm"].tolist()]


def build_long_frame():
    return WIDE.melt("true_label", var_name="model", value_name="y_pred", ignore_index=False)


def test_wide_rows_go_by_position_or_by_id(write):
    assert_is_wide(read_predictions([write(WIDE.to_csv(index=False))]))
    for column_name in ("id", "patient_id", "image", None):
        named = WIDE.set_axis(pd.Index(list("abcdef"), name=column_name))
        assert_is_wide(read_predictions([write(named.to_csv())]), "abcdef")
        assert_is_wide(read_predictions([named]), "abcdef")


def test_wide_columns_that_are_no_classifier_are_ignored_with_a_note():
    others = {
        "fold": [0, 1] * 3,
        "age": [31, 45, 31, 60, 18, 77],
        "loss": [2.5, 0.1, 0.3, 1.2, 0.7, 0.2],
        "site": list("ABCABC"),
        "source": "lab",
        "rf_correct": WIDE["rf"] == WIDE["true_label"],
        "label": WIDE["true_label"],
    }
    read = read_predictions([WIDE.assign(**others)])
    assert_is_wide(read)
    assert all(f'"{name}"' in read.notes[1] for name in others)


def test_a_wide_classifier_may_predict_no_positives_or_free_text():
    rambling = ["1", "Hard to say", "Perhaps", "I think so", "Unclear", "1"]
    frame = pd.DataFrame({"truth": 1, "never": 0, "llm": rambling})
    assert read_predictions([frame]).names == ("never", "llm")


def test_wide_scores_go_to_the_classifier_they_name():
    scores = {"rf_score": WIDE["rf"] * 0.8, "SVM score 0": 0.25, "svm_proba_1": 0.75}
    read = read_predictions([WIDE.assign(**scores)])
    assert_is_wide(read)
    assert {
        name: {x: s[0] for x, s in by_class.items()} for name, by_class in read.scores.items()
    } == {
        "rf": {"1": 0.8},
        "svm": {"0": 0.25, "1": 0.75},
    }


def test_y_pred_may_be_one_classifier_among_others():
    frame = WIDE.set_axis(["y_true", "y_pred", "y_pred_svm"], axis=1)
    assert read_predictions([frame]).names == ("y_pred", "y_pred_svm")


def test_binary_data_raises_with_its_column():
    with pytest.raises(MarsError, match='"image" holds binary data'):
        read_predictions([WIDE.assign(image=b"\xff\xd8")])


def test_long_rows_may_come_in_any_order(write):
    frame = build_long_frame().rename_axis("id").iloc[[0, 11, 1, 9, 2, 3, 6, 4, 8, 7, 5, 10]]
    assert_is_wide(read_predictions([write(frame.to_csv())]))


@pytest.mark.parametrize("format_id", [int, "case {}".format, " {} ".format])
def test_shuffled_rows_keep_their_own_labels_and_scores(write, format_id):
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.random((300, 3)), list(map(format_id, range(300))), list("abc"))
    frame = scores.rename_axis("id").reset_index().assign(true_label=rng.integers(2, size=300))
    frame = frame.melt(["id", "true_label"], var_name="classifier", value_name="score_1")
    frame = frame.assign(pred_label=(frame["score_1"] > 0.5) * 1).sample(frac=1, random_state=0)
    read = read_predictions([write(frame.to_csv(index=False))])
    first = frame.loc[frame["classifier"] == read.names[0], "id"]
    assert list(map(str, read.ids)) == [str(x).strip() for x in first]
    for name, y_pred in zip(read.names, read.y_pred, strict=True):
        assert (read.scores[name]["1"] == scores.loc[first, name]).all()
        assert (y_pred == (scores.loc[first, name] > 0.5)).all()


def test_a_long_index_is_the_id_only_if_classifiers_share_it(write):
    assert_is_wide(read_predictions([build_long_frame().iloc[[*range(6), *range(11, 5, -1)]]]))
    read = read_predictions([write(build_long_frame().reset_index(drop=True).to_csv())])
    assert_is_wide(read)
    assert "matched by their order" in read.notes[1]


def test_a_long_file_without_header_is_in_the_papers_order(write):
    frame = build_long_frame()[["model", "y_pred", "true_label"]]
    assert_is_wide(read_predictions([write(frame.to_csv(header=False))]))


def test_families_and_scores_for_only_some_classifiers():
    frame = build_long_frame().assign(family=["trees"] * 6 + [None] * 6)
    read = read_predictions([frame.assign(score_1=[0.5] * 6 + [None] * 6)])
    assert read.families == ("trees", "svm")
    assert list(read.scores) == ["rf"]


def test_each_file_may_hold_one_classifier_named_by_the_file(write):
    rf = WIDE[["true_label", "rf"]].set_axis(["y_true", "y_pred"], axis=1).rename_axis("id")
    svm = WIDE[["true_label", "svm"]].set_axis(["label", "output"], axis=1).rename_axis("ID")
    paths = [write(rf.to_csv(), "rf.csv"), write(svm[::-1].to_csv(sep="\t"), "svm.tsv")]
    assert_is_wide(read_predictions(paths))
    assert read_predictions(paths[:1]).names == ("rf",)
    same_name_paths = [write(rf.to_csv(), f"{directory}/test.csv") for directory in "ab"]
    assert read_predictions(same_name_paths).names == ("a/test", "b/test")


def test_ids_are_compared_as_written(write):
    path = write("id,truth,rf\n7,1,1\n007,0,0\n1.1,1,0\n1.10,0,0\n")
    assert read_predictions([path]).ids.tolist() == ["7", "007", "1.1", "1.10"]


@pytest.mark.parametrize("classes", [("Mild", "None"), ("EU", "NA")])
def test_na_like_labels_are_classes_where_unambiguous(classes, write):
    path = write("truth,rf\n{0},{1}\n{1},{1}\n{0},{0}\n".format(*classes))
    assert read_predictions([path]).classes == classes


def test_common_rows(write):
    path = write(LONG + "1,rf,1,1\n2,rf,0,0\n3,rf,1,0\n3,svm,0,0\n1,svm,1,1\n")
    with pytest.raises(MarsError, match=r'^results.csv: "svm" has no prediction .*first: id 2\)'):
        read_predictions([path])
    assert read_predictions([path], ReadOptions(common_rows=True)).ids.tolist() == [1, 3]


@pytest.mark.parametrize(
    "last", ["Total,3,3,3", "MEAN:,0.5,0.5,0.5", ",3,3,3", "accuracy,,0.67,0.67", "21,3,3,3"]
)
def test_a_wide_totals_row_is_never_scored(last, write):
    text = WIDE.set_axis(range(1, 7)).rename_axis("id").to_csv() + last
    read = read_predictions([write(text)])
    assert_is_wide(read, range(1, 7))
    assert "totals" in read.notes[1]


def test_a_units_row_over_text_labels_is_never_scored(write):
    path = write("truth,rf\n(class),(class)\ncat,cat\ndog,cat\ndog,dog\n")
    assert read_predictions([path]).classes == ("cat", "dog")


INVALID_TABLES = {
    '"rf" has conflicting predictions .*id 1': LONG + "1,rf,1,1\n2,rf,0,0\n1,rf,0,1\n",
    '"svm" and "rf" disagree .*id 2': LONG + "1,rf,1,1\n2,rf,0,0\n1,svm,1,1\n2,svm,1,1\n",
    '"rf" has an empty predicted label .*id 2': LONG + "1,rf,1,1\n2,rf,,0\n",
    '"rf" has an empty true label .*id 2': LONG + "1,rf,1,1\n2,rf,0,NA\n",
    '"rf" has probabilities .*0.9 at id 20': LONG
    + "".join(f"{n},rf,1,{n % 2}\n" for n in range(20))
    + "20,rf,0.9,0\n",
    '"rf" predicts .* share nothing': LONG + "1,rf,yes,1\n2,rf,no,0\n",
    '"rf" has no id': LONG + "1,rf,1,1\n,rf,0,0\n",
    "names no classifier .*data row 2": LONG + "1,rf,1,1\n2,,0,0\n",
    "id hits .* like a row of totals": WIDE.to_csv() + "hits,6,4,4\n",
    "id Totaux .* like a row of totals": "id,truth,rf\n"
    + "".join(f"{n},{n % 2},1\n" for n in range(20))
    + "Totaux,20,20\n",
    '"score" has "high" in data row 2': "id,pred,truth,score\n1,1,1,0.9\n2,0,0,high\n",
    '"rf" is in several families': "model,family,pred,truth\nrf,a,1,1\nrf,b,0,0\n",
    "no ids to match them by": "model,pred,truth\nrf,1,1\nrf,0,0\nsvm,1,1\n",
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_errors_name_the_file_the_classifier_and_the_row(message, write):
    with pytest.raises(MarsError, match=f"^results.csv: .*{message}"):
        read_predictions([write(INVALID_TABLES[message])])


def test_the_truth_is_never_a_row_counter_nor_ambiguous():
    vague = WIDE.rename(columns={"true_label": "target"})
    assert_is_wide(read_predictions([vague.assign(Obs=range(1, 7))]), range(1, 7))
    assert_is_wide(read_predictions([vague.assign(label=vague["target"] == 1, y=list("abcabc"))]))
    assert_is_wide(read_predictions([WIDE.assign(label=WIDE["rf"])]))
    for frame in vague.assign(label=WIDE["rf"]), WIDE.assign(y_true=WIDE["rf"]):
        with pytest.raises(MarsError, match="could hold the true labels, and they differ"):
            read_predictions([frame])


@pytest.mark.parametrize(
    ("label", "scores"),
    [
        ("y_pred", ["y_pred_probs"]),
        ("prediction_label", ["prediction_score"]),
        ("predict", ["p0", "p1"]),
    ],
)
def test_the_usual_libraries_files_are_read_with_their_scores(label, scores, write):
    paths = []
    for name in "rf", "svm":
        p = WIDE[name] * 0.5 + 0.25
        columns = dict(zip(reversed(scores), (p, 1 - p), strict=False))
        frame = pd.DataFrame({"target": WIDE["true_label"], label: WIDE[name], **columns})
        paths.append(write(frame.to_csv(), f"{name}.csv"))
    read = read_predictions(paths)
    assert_is_wide(read)
    assert read.scores["svm"]["1"].tolist() == p.tolist()


def test_a_single_classifier_raises_with_the_ignored_columns(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name in "rf", "svm":
            WIDE[["true_label", name]].to_excel(book, sheet_name=name, index=False)
    with pytest.raises(MarsError, match=r'only .* sheet, "rf", and not "svm"'):
        mars.compare_table(tmp_path / "book.xlsx")


def test_a_positional_join_of_wide_tables_adds_a_note():
    assert "order" not in " ".join(read_predictions([WIDE]).notes)
    read = read_predictions([WIDE, WIDE.set_axis(["truth", "dt", "nb"], axis=1)])
    assert "Found no id column, so rows are matched by their order." in read.notes


@pytest.mark.parametrize("stem", ["predictions", "preds", "Test", "results", "test_output"])
def test_a_generic_file_name_is_prefixed_with_its_directory(stem, write, monkeypatch):
    path = write("y_true,y_pred\n1,1\n0,1\n", f"lr/{stem}.csv")
    monkeypatch.chdir(path.parent)
    assert read_predictions([path.name]).names == (f"lr/{stem}",)


class OtherLibrarysTable:
    """No more than Polars and its like have in common."""

    def __init__(self, frame):
        self.columns = list(frame)
        self.__arrow_c_stream__ = pa.table(frame).__arrow_c_stream__


@pytest.mark.parametrize("convert", [pa.table, OtherLibrarysTable])
def test_arrow_tables_are_read_like_frames_without_an_index(convert):
    assert_is_wide(mars.compare_table(convert(WIDE)).predictions)
    assert_is_wide(mars.compare_table([convert(WIDE)]).predictions)
    y_true = WIDE["true_label"].set_axis(range(6)[::-1])
    scores = {"rf": convert(pd.DataFrame({"1": WIDE["rf"], "0": 1 - WIDE["rf"]}))}
    read = mars.compare(y_true, convert(WIDE[["rf", "svm"]]), scores=scores).predictions
    assert_is_wide(read, range(6)[::-1])
    assert read.scores["rf"]["1"].tolist() == WIDE["rf"].tolist()


@pytest.mark.parametrize("source", [None, io.StringIO("a,b"), [[1, 0]], np.eye(2)])
def test_an_unsupported_source_raises_with_its_type(source):
    with pytest.raises(MarsError, match="Give a path or a DataFrame"):
        mars.compare_table(source)
