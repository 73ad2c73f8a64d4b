"""Answers and tags in the forms that language models and notebooks give them."""

import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.errors import MarsError

TRUTH = [["art"], ["art", "news"], [], ["tech", "news"]]
TABLE = pd.DataFrame({x: [int(x in row) for row in TRUTH] for x in ("art", "news", "tech")})


def test_an_abstention_is_known_with_curly_quotes():
    answers = {"llm": ["I don’t know.", "no", "“I don't know”", "no"], "rules": ["yes"] * 4}
    result = mars.compare(["yes", "no", "yes", "no"], answers, abstain="I don't know")
    assert result.summary["coverage"].tolist() == [0.5, 1]


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_list_of_nothing_but_the_word_for_no_answer_is_an_abstention(tmp_path, in_a_file):
    answers = {"llm": [["Unsure"], ["art", "unsure"], [], ["tech"]], "rules": TRUTH}
    if in_a_file:
        pd.DataFrame({"true_label": TRUTH, **answers}).to_csv(tmp_path / "p.csv", index=False)
        result = mars.compare_table(tmp_path / "p.csv", abstain="unsure")
    else:
        result = mars.compare(TRUTH, answers, abstain="unsure")
    summary_row = result.summary.loc["llm", ["coverage", "true_positives", "false_positives"]]
    assert summary_row.tolist() == [0.75, 2, 0]
    assert result.predictions.classes == ("art", "news", "tech")


def test_a_true_label_cannot_mean_no_answer():
    with pytest.raises(MarsError, match='"art" is a true label'):
        mars.compare(TRUTH, {"a": TRUTH, "b": TRUTH}, abstain="art")


def test_a_tagger_with_another_separator_is_rejected():
    truth, other = ([mark.join(row) for row in TRUTH] for mark in (";", ", "))
    with pytest.raises(MarsError, match=r'"b" predicts "art, news".*same separator'):
        mars.compare(truth, {"a": truth, "b": other}, label_separator=";")


def test_sets_that_pandas_saved_are_read(tmp_path):
    sets = list(map(set, TRUTH))
    table = pd.DataFrame({"true_label": sets, "a": sets, "b": sets[::-1]})
    table.to_csv(tmp_path / "p.csv", index=False)
    result = mars.compare_table(tmp_path / "p.csv")
    assert result.classes == ("art", "news", "tech")
    assert result.summary["false_positives"].tolist() == [0, 5]


def test_a_table_without_one_of_the_labels_is_rejected(tmp_path):
    short = TABLE.drop(columns="tech")
    with pytest.raises(MarsError, match='no column for "tech" in y_pred of "b"'):
        mars.compare(TABLE, {"a": TABLE, "b": short})
    for name, table in {"gold": TABLE, "a": TABLE, "b": short}.items():
        table.to_csv(tmp_path / f"{name}.csv", index_label="id")
    with pytest.raises(MarsError, match=r'no column for "tech" in b\.csv'):
        mars.compare_table([tmp_path / "a.csv", tmp_path / "b.csv"], truth=tmp_path / "gold.csv")


def test_a_dict_of_probabilities_for_each_row_is_a_table():
    records = (TABLE[["tech", "art", "news"]] * 0.8 + 0.1).to_dict("records")
    summary_row = mars.compare(TRUTH, {"a": records, "b": TRUTH}).summary.loc["a"]
    assert summary_row[["accuracy", "roc_auc"]].tolist() == [1, 1]


def test_the_report_calls_pooled_counts_labels(tmp_path):
    result = mars.compare(TRUTH, {"a": TRUTH, "b": [["art"], ["news"], ["art"], []]})
    result.save(tmp_path, pictures=False)
    page = (tmp_path / "report.html").read_text()
    pooled = page[page.index('id="leaderboard"') : page.index('id="classes"')]
    assert ">Labels" in pooled
    assert ">Rows" not in pooled
    assert "labels that the" in (tmp_path / "occlusion.txt").read_text()
    assert "3 labels predicted correctly by" in str(result.figure("overlap").data[0].hovertext)


def test_the_notes_name_only_columns_that_the_files_have(tmp_path):
    for name, table in {"gold": TABLE, "a": TABLE, "b": TABLE * 0.8}.items():
        table.to_csv(tmp_path / f"{name}.csv", index_label="id")
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    notes = " ".join(mars.compare_table(files, truth=tmp_path / "gold.csv").notes)
    assert 'Took "id" as the row id.' in notes
    assert "from gold.csv" in notes
    assert not any(made in notes for made in ("true_label", "pred_label", "score_art"))
