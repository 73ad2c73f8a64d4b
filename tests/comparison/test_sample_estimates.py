"""Drawing a sample, and the estimates and gates that follow from its labels."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from benchmarks.sample_simulation import (
    PAIR,
    build_table,
    compare_rows,
    compare_sample,
    measure_coverage,
    simulate_flips,
    simulate_groups,
)
from mars_mlflow.comparison.gates.rounds import compute_spent_fraction
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.sampling.drawing import draw_sample
from mars_mlflow.data.sampling.label_coverage import validate_label_coverage
from mars_mlflow.data.sampling.matching import read_design
from mars_mlflow.data.testset import RowColumns, TestSet
from mars_mlflow.errors import MarsError

RANDOM, ROW_COUNT = np.random.default_rng(0), 6_000
Y_TRUE = (RANDOM.random(ROW_COUNT) < 0.15).astype(int)
SCORES = 2 * Y_TRUE + RANDOM.normal(size=ROW_COUNT) + RANDOM.normal(0, 0.5, (3, ROW_COUNT))
TWO, THREE = (build_table(Y_TRUE, SCORES[:k] > 1.5, SCORES[:k]) for k in (2, 3))
CLASSES = RANDOM.integers(0, 4, ROW_COUNT)
MULTICLASS = build_table(CLASSES, (CLASSES + (RANDOM.random((3, ROW_COUNT)) < 0.1)) % 4)
SCORE_COLUMNS = [f"{x}{y}" for x in ("shinethrough", "occlusion") for y in ("", "_low", "_high")]


def label_sample(table, size, **options):
    return compare_sample(table, draw_sample(table.population, size, **options).frame)


def compare_all_rows(table):
    return compare_rows(table, np.arange(len(table.y_true)))


@pytest.mark.parametrize("table", [THREE, MULTICLASS])
@pytest.mark.parametrize("options", [{}, PAIR])
@pytest.mark.parametrize("has_text_ids", [False, True])
def test_sample_is_independent_of_row_and_classifier_order(table, options, has_text_ids):
    population, rows = table.population, np.random.default_rng(1).permutation(ROW_COUNT)
    if has_text_ids:
        population = replace(population, ids=pd.Index([f"é{x}" * (1 + x % 4) for x in rows]))
    shuffled = replace(
        population,
        ids=population.ids[rows],
        names=population.names[::-1],
        y_pred=population.y_pred[::-1, rows],
        scores={name: {None: -x["1"][rows]} for name, x in population.scores.items()},
    )
    expected = draw_sample(population, 300, **options).frame
    pd.testing.assert_frame_equal(draw_sample(shuffled, 300, **options).frame, expected)
    assert len(expected) == expected["instance_id"].nunique() == 300
    assert not expected.equals(draw_sample(population, 300, seed=1, **options).frame)


@pytest.mark.parametrize("table", [THREE, MULTICLASS])
def test_census_equals_the_full_result(table):
    result = label_sample(table, ROW_COUNT, unflagged=0.5)
    assert result.design is None
    pd.testing.assert_frame_equal(result.summary, compare_all_rows(table).summary)


@pytest.mark.parametrize("table", [THREE, simulate_groups(np.random.default_rng(0), 30, 100)])
def test_census_of_flagged_rows_gives_the_full_scores_and_intervals(table):
    result, expected = label_sample(table, ROW_COUNT), compare_all_rows(table)
    assert result.instances == table.population.y_pred.any(axis=0).sum()
    for frame in ("summary", "pairs"):
        columns = [*SCORE_COLUMNS, "precision"]
        np.testing.assert_allclose(
            getattr(result, frame)[columns], getattr(expected, frame)[columns], atol=1e-9
        )


def test_scaling_the_weights_changes_no_row_or_interval():
    weights, summaries = np.random.default_rng(2).lognormal(0, 0.5, ROW_COUNT), []
    for scale in (1, 1_000):
        population = replace(TWO.population, weights=weights * scale)
        frame = draw_sample(population, 200).frame
        ids = pd.Index(frame["instance_id"])
        rows, design = read_design(population, ids, frame["stratum"], np.ones(200, bool))
        columns = RowColumns(sample_weight=pd.Series(weights[rows] * scale), design=design)
        result, test_set = (
            compare_rows(TWO, rows, design),
            TestSet.build(ids, Y_TRUE[rows], columns),
        )
        np.testing.assert_allclose(test_set.weights, frame["sample_weight"])
        result = replace(result, predictions=replace(result.predictions, test_set=test_set))
        summaries.append(result.summary[SCORE_COLUMNS])
    pd.testing.assert_frame_equal(*summaries)


def test_figures_that_need_unflagged_rows_are_undefined():
    result = label_sample(THREE, 200)
    undefined = ["recall", "f1", "accuracy", "mcc", "roc_auc", "average_precision"]
    assert result.summary[undefined].isna().all(axis=None)
    assert result.pairs[["recall_low", "recall_high"]].isna().all(axis=None)
    assert result.summary.drop(columns=undefined).notna().all(axis=None)
    assert np.isnan([result.positives, result.missed_by_all, result.group("a").recall]).all()
    for frame in (result.pairs, result.greedy_path, result.per_class):
        assert frame["recall"].isna().all()
    assert set(result.per_class["class"]) == {"1"}
    assert result.confusion_matrix("a").isna().all().tolist() == [True, False]
    assert result.verdict is result.recommendation is None
    assert (result.reasons, len(result.delong)) == ((), 0)
    assert any(result.undefined_reason in x for x in result.notes)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["positives"] is None
    for call in (
        result.combine,
        result.explain,
        result.at_equal_alerts,
        lambda: result.for_class(0),
        lambda: result.roc_curve("a"),
        lambda: result.calibration_curve("a"),
        lambda: result.gate("a", "b", metric="roc_auc"),
        lambda: result.gate("a", "b", max_new_false=0.1),
    ):
        with pytest.raises(MarsError, match="rows that no classifier predicts"):
            call()


def test_unflagged_rows_give_every_figure_an_interval():
    result, expected = label_sample(TWO, 600, unflagged=0.4), compare_all_rows(TWO).summary
    assert result.undefined_reason is None
    assert result.total_weight == pytest.approx(ROW_COUNT)
    for metric in ("recall", "precision", "f1", "accuracy", "mcc", "roc_auc", "true_positives"):
        low, high = (result.intervals[f"{metric}_{x}"] for x in ("low", "high"))
        assert expected[metric].between(low, high).all(), metric
        assert (high - low < 0.4 * expected[metric]).all(), metric
    assert result.gate("a", "b").tested_metrics == ("recall", "precision")
    assert result.gate("a", "b", metric="roc_auc").status != "fail"
    assert result.combine(miss_cost=3).members


@pytest.mark.parametrize("table", [THREE, MULTICLASS])
def test_pairs_and_retirement_have_intervals(table):
    result, expected = label_sample(table, 600, unflagged=0.3), compare_all_rows(table)
    for metric in "precision", "recall":
        low, high = (result.pairs[f"{metric}_{x}"] for x in ("low", "high"))
        assert expected.pairs[metric].between(low, high).all()
        assert (high - low < 0.3).all()
    path = result.retirement_path
    for count, row in enumerate(path.itertuples(), 1):
        lost = expected.group(*path["classifier"][:count]).shinethrough_count
        assert 0 < row.lost_true_positives_low < lost < row.lost_true_positives_high < 3 * lost


def test_a_gate_that_no_labels_would_decide_says_so():
    gate = label_sample(TWO, 600, **PAIR).gate("a", "b", margin=0)
    assert (gate.status, gate.additional_labels) == ("inconclusive", None)
    assert "Further labels" in gate.reasons[-1]


def test_macro_averages_need_enough_rows_of_each_class():
    small, large = (label_sample(MULTICLASS, size) for size in (30, 600))
    assert small.summary[["recall_macro", "mcc"]].isna().all(axis=None)
    assert small.summary["accuracy"].notna().all()
    assert any("Macro averages" in x for x in small.notes)
    assert large.summary["recall_macro"].notna().all()


def test_stratum_without_labels_widens_the_intervals_and_gives_no_decision():
    frame = draw_sample(TWO.population, 60).frame
    expected = compare_all_rows(TWO).summary["shinethrough"]
    for stratum in frame["stratum"].unique():
        result = compare_sample(TWO, frame, (frame["stratum"] != stratum).to_numpy())
        assert expected.between(
            *(result.summary[f"shinethrough_{x}"] for x in ("low", "high"))
        ).all()
        gate = result.gate("a", "b", margin=1)
        assert gate.status == "inconclusive"
        assert stratum[:3] in gate.reasons[0]


def test_blank_labels_are_reweighted_within_their_stratum():
    frame = draw_sample(TWO.population, 200).frame
    result = compare_sample(TWO, frame, np.arange(200) % 3 > 0)
    flagged = result.summary["true_positives"] + result.summary["false_positives"]
    np.testing.assert_allclose(flagged, TWO.population.y_pred.sum(axis=1))
    stored = json.loads(json.dumps(result.design.to_dict()))
    restored = SampleDesign.from_dict(stored, result.design.strata)
    np.testing.assert_array_equal(restored.expansion_factors, result.design.expansion_factors)


def test_intervals_cover_with_50_labels():
    assert measure_coverage(TWO, 40, 50, "third")[1] >= 0.9


def test_sample_of_other_predictions_or_with_edited_rows_is_refused():
    population, frame = TWO.population, draw_sample(TWO.population, 50).frame
    y_pred = population.y_pred.copy()
    y_pred[0, 0] ^= 1
    with pytest.raises(MarsError, match="drawn for other predictions"):
        compare_sample(TWO._replace(population=replace(population, y_pred=y_pred)), frame)
    for edited, message in (
        (frame.assign(stratum=np.roll(frame["stratum"], 1)), "not in the stratum"),
        (frame.assign(stratum=frame["stratum"].mask(frame.index == 3)), "no valid stratum"),
        (frame.assign(instance_id=frame["instance_id"] + ROW_COUNT), "predictions lack"),
        (pd.concat([frame, frame[:1]]), "repeat an id"),
    ):
        with pytest.raises(MarsError, match=message):
            compare_sample(TWO, edited)
    with pytest.raises(MarsError, match="other scores"):
        draw_sample(replace(population, scores={}), 9, extend=draw_sample(population, 300).frame)


def test_extension_keeps_the_first_round_and_decides_the_gate():
    table = simulate_flips("recall", 0)
    first = draw_sample(table.population, 12, **PAIR).frame
    gate = compare_sample(table, first).gate("a", "b")
    assert (gate.status, gate.tested_metrics) == ("inconclusive", ("relative_recall", "precision"))
    assert f"{gate.additional_labels:,} further labels" in gate.headline
    second = draw_sample(table.population, gate.additional_labels, extend=first).frame
    assert second[:12][["instance_id", "stratum"]].equals(first[["instance_id", "stratum"]])
    assert second["instance_id"].nunique() == gate.required_rows
    gate = compare_sample(table, second).gate("a", "b")
    assert (gate.design.round_count, gate.status) == (2, "pass")
    assert sum(compute_spent_fraction(gate.design, x) for x in range(-1, 20)) <= 1


@pytest.mark.parametrize(
    ("loss", "options", "expected"),
    [
        (0.2, {}, "fail"),
        (0, {}, "pass"),
        (0.2, {"miss_cost": 5}, "fail"),
        (0, {"miss_cost": 1}, "pass"),
        (0, {"max_lost": 0.02}, "fail"),
        (0, {"max_lost": 0.042}, "inconclusive"),
        (0, {"max_lost": 0.08}, "pass"),
    ],
)
def test_gate_objectives_on_a_sample(loss, options, expected):
    gate = label_sample(simulate_flips("recall", loss), 400, **PAIR).gate("a", "b", **options)
    assert gate.status == expected
    assert "nan" not in repr(gate).lower()
    json.dumps(gate.to_dict(), allow_nan=False)


def test_labels_selected_by_the_predictions_are_refused():
    population = TWO.population
    old, new = population.y_pred == 1
    for is_labeled, message in ((old, '"a" predicts as "1"'), (old != new, "disagree")):
        with pytest.raises(MarsError, match=message):
            validate_label_coverage(population, is_labeled)
        with pytest.raises(MarsError, match=message):
            validate_label_coverage(population, is_labeled | (np.arange(ROW_COUNT) < 100))
    validate_label_coverage(population, (Y_TRUE == 1) | (np.arange(ROW_COUNT) % 50 == 0))
    validate_label_coverage(population, np.arange(ROW_COUNT) % 50 == 0)
    for rows, message in ((old, "rows that it flagged"), (old != new, "disagree on every row")):
        result = compare_rows(TWO, np.flatnonzero(rows))
        assert (result.verdict, result.recommendation, len(result.delong)) == (None, None, 0)
        for call in (result.combine, lambda result=result: result.gate("a", "b")):
            with pytest.raises(MarsError, match=message):
                call()
    gate = mars.compare(Y_TRUE[old], {"a": old[old] * 1, "b": new[old] * 1}).gate("a", "b")
    assert gate.status == "inconclusive"
    assert gate.table["lost_p_value"].isna().all()


def test_constant_and_inverted_classifiers_are_not_taken_for_a_selection():
    y_pred = TWO.population.y_pred[0]
    result = mars.compare(
        Y_TRUE, {"a": y_pred, "always": np.ones_like(y_pred), "not a": 1 - y_pred}
    )
    assert result.gate("a", "always").status == result.gate("a", "not a").status == "fail"
    assert result.gate("always", "a", miss_cost=2).status == "pass"
