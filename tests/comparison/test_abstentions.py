import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mars_mlflow as mars
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.export import write_long_csv
from mars_mlflow.report.findings import build_summary
from mars_mlflow.report.text import format_leaderboard


def make_abstaining_cohort(classes):
    """`bold` errs on a third of the hard rows. `shy` answers only the others, without an error."""
    truth = np.arange(300) % classes
    is_hard = (np.arange(300) < 90) & (truth == 0)
    bold = np.where(is_hard & (np.arange(300) < 30), 1, truth)
    return truth, {"shy": np.where(is_hard, -1, truth), "bold": bold}


@pytest.mark.parametrize("classes", [2, 3])
def test_an_abstention_is_neither_found_nor_flagged_and_never_right(classes):
    random = np.random.default_rng(classes)
    truth, answers = random.integers(classes, size=80), random.integers(-1, classes, size=80)
    actual = mars.compare(truth, {"a": answers, "b": truth}, abstain=-1).summary.loc["a"]
    labels = [1] if classes == 2 else [0, 1, 2]
    rates = metrics.precision_recall_fscore_support(truth, answers, labels=labels, average="micro")
    assert actual[["precision", "recall", "f1"]].tolist() == pytest.approx(rates[:3])
    assert actual["coverage"] == pytest.approx((answers >= 0).mean())
    assert actual["accuracy"] == pytest.approx((answers == truth).mean())
    assert actual["mcc"] == pytest.approx(metrics.matthews_corrcoef(truth, answers))


@pytest.mark.parametrize("classes", [2, 3])
def test_avoiding_the_hard_rows_shows_and_earns_no_title(classes, tmp_path):
    result = mars.compare(*make_abstaining_cohort(classes), abstain=-1)
    assert result.summary["precision"].idxmax() == "shy"
    assert "bold has the best accuracy" in " ".join(build_summary(result))
    assert result.examples([0])["shy"].isna().all()
    assert result.suspect_labels().empty
    page = result.save(tmp_path, pictures=False).read_text()
    for text in format_leaderboard(result), repr(result), result._repr_html_(), page:
        assert "coverage" in text.lower()
        assert f"{1 - 0.3 / classes:.2f}" in text


@pytest.mark.parametrize("classes", [2, 3])
def test_a_candidate_cannot_pass_the_gate_by_abstaining(classes):
    result = mars.compare(*make_abstaining_cohort(classes), abstain=-1)
    gate = result.gate("bold", "shy")
    assert not gate.passed
    assert gate.table["cleared_false"][0] == gate.table["gained"][0] == 0
    assert result.gate("shy", "bold").passed


def test_scores_cannot_bring_back_a_row_without_an_answer():
    truth, answers = make_abstaining_cohort(2)
    answers["third"] = truth
    noise = np.random.default_rng(0).random(300)
    scores = {name: np.abs(x) + noise / 2 for name, x in answers.items()}
    result = mars.compare(truth, answers, scores=scores, abstain=-1)
    assert not set(result.at_equal_alerts(200).group("shy").found_ids) & set(range(90)[::2])
    assert result.at_equal_alerts(200).summary["coverage"]["shy"] == 0.85
    plan = result.combine("shy", miss_cost=2)
    flagged = plan.predict({"shy": np.where(answers["shy"] < 0, np.nan, scores["shy"])})
    assert flagged.tolist() == (answers["shy"] == 1).tolist()


@pytest.mark.parametrize("form", ["unlabeled", "other class", "both", "alone", "logits"])
def test_rows_without_an_answer_are_ranked_last(form, tmp_path):
    random = np.random.default_rng(1)
    truth = random.integers(2, size=200)
    llm_scores, other = (0.3 * truth + 0.7 * random.random(200) for _ in range(2))
    blank = np.arange(200) % 25 == 0
    answers = {"llm": np.where(blank, np.nan, llm_scores >= 0.5), "rf": other >= 0.5}
    scores = {
        "other class": {0: 1 - llm_scores},
        "both": np.column_stack([1 - llm_scores, llm_scores]),
        "logits": np.column_stack([np.full(200, 2), 9 * llm_scores - 2.5]),
    }
    if form == "alone":
        result = mars.compare(
            truth, {"llm": np.where(blank, np.nan, llm_scores), "rf": other}, abstain=""
        )
    else:
        given = {"llm": scores.get(form, llm_scores), "rf": other}
        result = mars.compare(truth, answers, scores=given, abstain="")
    last = np.where(blank, -1, llm_scores)
    expected = metrics.roc_auc_score(truth, last), metrics.average_precision_score(truth, last)
    figures = result.summary.loc["llm"]
    assert (figures["roc_auc"], figures["average_precision"]) == pytest.approx(expected)
    assert figures["true_positives_equal_alerts"] == truth[np.argsort(-last)[: truth.sum()]].sum()
    assert result.verdict.pair == ("llm", "rf")
    assert 0 < result.delong["p_value"].item() < 1
    assert not set(result.suspect_labels().index) & set(np.flatnonzero(blank))
    write_long_csv(result.predictions, tmp_path / "p.csv")
    pd.testing.assert_frame_equal(
        mars.compare_table(tmp_path / "p.csv", abstain="").summary, result.summary
    )


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_with_several_classes_an_abstainer_has_the_auc_of_each(is_multilabel):
    random = np.random.default_rng(2)
    truth = random.integers(3, size=90)
    table = np.eye(3)[truth]
    scores = 0.2 * table + 0.8 * random.random((90, 3))
    gappy = np.where(np.arange(90)[:, None] < 4, np.nan, scores)
    if is_multilabel:
        result = mars.compare(table, {"a": gappy, "b": scores}, abstain="")
    else:
        answers = {"a": np.r_[[-1] * 4, scores[4:].argmax(1)], "b": scores.argmax(1)}
        result = mars.compare(truth, answers, scores=dict.fromkeys("ab", scores), abstain=-1)
    expected = metrics.roc_auc_score(table, np.nan_to_num(gappy, nan=-1), average=None)
    actual = result.per_class.query("classifier == 'a'")
    assert actual["roc_auc"].tolist() == pytest.approx(expected)
    assert result.verdict is None


def test_blanks_are_rejected_with_the_option_that_reads_them(tmp_path):
    file = tmp_path / "p.csv"
    file.write_text("true_label,a,b,c\nyes,Unsure.,yes,unsure\nno,,no,unsure\nyes,yes,no,unsure\n")
    with pytest.raises(MarsError) as error:
        mars.compare_table(file)
    blanks_only = mars.compare_table(file, **error.value.fixes[0].options)
    assert blanks_only.summary["coverage"]["a"] == pytest.approx(2 / 3)
    result = mars.compare_table(file, abstain="unsure")
    assert result.summary["coverage"].to_dict() == pytest.approx({"a": 1 / 3, "b": 1, "c": 0})
    assert result.predictions.classes == ("no", "yes")


def test_a_number_among_probabilities_can_mean_no_answer():
    table = pd.DataFrame({"y": [1, 0, 1, 0], "a": [0.9, -1, 0.2, 0.1], "b": [0.9, 0.2, 0.7, 0.1]})
    direct = mars.compare(table["y"], table[["a", "b"]], abstain=-1)
    for result in direct, mars.compare_table(table, abstain=-1, classifiers="a,b"):
        assert result.summary["coverage"].tolist() == [0.75, 1]


def test_a_true_class_cannot_mean_no_answer():
    with pytest.raises(MarsError, match="is a true label"):
        mars.compare(["a", "b"], {"x": ["a", "b"], "y": ["a", "a"]}, abstain="b")


def test_no_labels_is_an_answer_and_an_abstention_is_none():
    truth = pd.Series([["a"], [], ["a", "b"]])
    answers = {"quiet": [["a"], [], []], "shy": [["a"], None, "unsure"]}
    result = mars.compare(truth, answers, abstain="unsure")
    assert result.summary["coverage"].tolist() == pytest.approx([1, 1 / 3])
    assert result.summary["accuracy"].tolist() == pytest.approx([2 / 3, 1 / 3])
    assert result.for_class("b").summary["accuracy"].tolist() == pytest.approx([2 / 3, 1 / 3])
    assert result.gate("quiet", "shy").new_false_ids.tolist() == [1]
    assert not result.identical


def test_the_word_for_no_answer_does_not_shift_unnamed_score_columns():
    truth, answers = [0, 1, 2, 0, 1, 2], [0, 1, -1, 0, 1, -1]
    scores = np.eye(3)[truth] * 0.7 + 0.1
    result = mars.compare(truth, {"a": answers, "b": truth}, scores={"a": scores}, abstain=-1)
    assert result.for_class(0).summary["roc_auc"]["a"] == 1
    assert result.for_class(1).summary["roc_auc"]["a"] == 1


def test_a_true_class_that_is_named_like_a_missing_value_is_no_abstention(tmp_path):
    file = tmp_path / "regions.csv"
    file.write_text("true_label,a,b\nNA,NA,EU\nNA,NA,NA\nEU,unsure,EU\nAS,AS,AS\n")
    summary = mars.compare_table(file, abstain="unsure").summary
    assert summary.loc["a", ["coverage", "shinethrough_count"]].tolist() == [0.75, 1]
