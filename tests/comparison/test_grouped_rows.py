"""Copies of each patient's row prove no more than the one row does."""

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.data.groups import detect_groups


def make_visits(copies, column_name="patient_id", patients=300, skill=(2, 1.6)):
    random = np.random.default_rng(3)
    truth = random.random(patients) < 0.4
    scores = {
        name: 1 / (1 + np.exp(1 - signal * truth - random.normal(size=patients)))
        for name, signal in zip(("old", "new"), skill, strict=True)
    }
    rows = random.permutation(np.arange(patients).repeat(copies))
    context = {column_name: rows, "ward": np.where(rows % 2, "east", "west")}
    return mars.compare(truth[rows], {name: x[rows] for name, x in scores.items()}, data=context)


def test_intervals_are_those_of_one_row_each():
    ends = ["shinethrough_low", "shinethrough_high", "occlusion_low", "occlusion_high"]
    pd.testing.assert_frame_equal(make_visits(6).summary[ends], make_visits(1).summary[ends])


def test_delongs_test_is_that_of_one_row_each():
    one = make_visits(1).delong["p_value"][0]
    assert make_visits(6).delong["p_value"][0] == pytest.approx(one, rel=0.03)
    assert make_visits(6, "code").delong["p_value"][0] < one / 10


def test_the_gates_tests_are_those_of_one_row_each():
    one, six = (make_visits(copies).gate("old", "new", by="ward") for copies in (1, 6))
    decided = ["lost_p_value", "new_false_p_value", "status"]
    pd.testing.assert_frame_equal(six.table[decided], one.table[decided])
    assert six.table["lost"].tolist() == (6 * one.table["lost"]).tolist()
    assert 'one "patient_id" together' in six.rule
    assert 'one "patient_id" together' in str(six)
    assert "together" not in one.rule + str(one)


@pytest.mark.parametrize("layout", ["wide", "long", "files", "truth"])
def test_a_column_of_people_beside_the_predictions_needs_no_metadata(layout):
    rows = np.random.default_rng(0).permutation(120)
    wide = pd.DataFrame({"id": rows, "y_true": rows % 2, "rf": rows % 2, "svm": rows % 3 % 2})
    wide["patient_id"], wide["split"] = [f"p{x // 4}" for x in rows], np.where(rows < 80, "a", "b")
    long = wide.melt(["id", "y_true", "patient_id", "split"], None, "model", "y_pred")
    given = {
        "wide": {"source": wide},
        "long": {"source": long.sample(frac=1, random_state=0)},
        "files": {"source": [long[:120].drop(columns="patient_id"), long[:119:-1]]},
        "truth": {"source": wide[["id", "rf", "svm"]], "truth": long[119::-1].iloc[:, :4]},
    }
    predictions = mars.compare_table(**given[layout], where={"split": "a"}).predictions
    assert predictions.test_set.metadata is None
    assert not [x for x in predictions.notes if "Ignored" in x and "patient_id" in x]
    assert (
        predictions.test_set.groups.codes.tolist() == pd.factorize(predictions.ids // 4)[0].tolist()
    )


def make_one_patient_regression():
    patients = np.arange(400) // 40
    truth = patients < 7
    return mars.compare(
        truth, {"old": truth, "new": truth & (patients > 0)}, data={"patient": patients}
    )


def test_segments_by_group_judge_each_ones_own_rows():
    table = (
        make_one_patient_regression().gate("old", "new", by="patient").table.set_index("segment")
    )
    assert table.index[table["status"] == "fail"].tolist() == ["patient=0"]


def test_a_loss_among_too_few_groups_does_not_pass():
    patients = np.arange(400) // 40
    truth = patients < 3
    result = mars.compare(
        truth, {"old": truth, "new": truth & (patients > 1)}, data={"patient": patients}
    )
    gate = result.gate("old", "new")
    assert not gate.passed
    assert "too few" in gate.reasons[0]


@pytest.mark.parametrize(("spoiled", "status"), [(0, "pass"), (3, "too few"), (8, "fail")])
def test_a_large_loss_that_few_of_the_users_bear_does_not_pass(spoiled, status):
    random, users = np.random.default_rng(0), np.arange(2000) % 10
    truth = random.random(2000) < 0.4
    old, new = truth & (random.random((2, 2000)) < 0.9)
    answers = {"old": old, "new": new & (users >= spoiled)}
    gate = mars.compare(truth, answers, data={"user": users}).gate("old", "new")
    assert (gate.table["status"][0], gate.passed) == (status, not spoiled)
    assert ('too few values of "user"' in str(gate)) == (status == "too few")


@pytest.mark.parametrize("goal", [{}, {"miss_cost": 5}])
def test_a_gain_for_each_of_a_few_users_makes_a_plan(goal):
    random = np.random.default_rng(0)
    truth, is_first = random.random((2, 1600)) < [[0.3], [0.5]]
    signals = {"a": truth & is_first, "b": truth & ~is_first}
    scores = {x: 1 / (1 + np.exp(random.normal(2 - 3 * signals[x]))) for x in signals}
    plan = mars.compare(truth, scores, data={"user": np.arange(1600) % 8}).combine(**goal)
    assert sorted(plan.members) == ["a", "b"]
    assert 'one "user" together' in plan.sentence


def test_a_good_classifier_beats_flagging_every_row_of_a_few_users():
    truth, scores = np.arange(1600) % 5 == 0, np.random.default_rng(0).random((2, 1600))
    answers = {"a": 0.6 * scores[0] + 0.4 * truth, "b": scores[1]}
    result = mars.compare(truth, answers, data={"user": np.arange(1600) // 200})
    assert result.combine(miss_cost=8).estimate["alert_rate"]["combination"] < 0.7


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"student": ["yes", "no"] * 50}, None),
        ({"user_id": range(100)}, None),
        ({"age": np.arange(100) // 4}, None),
        ({"Patient No": np.arange(100) // 2, "household": np.arange(100) // 4}, ("household", 25)),
        ({"user": [None] * 50 + [*"abcdefghij"] * 5}, ("user", 60)),
        ({"user": ["Unknown"] * 50 + [*"abcdefghij"] * 5}, ("user", 60)),
        ({"user": [-1] * 10 + [*range(90)]}, None),
        ({"user": [None] * 100}, None),
    ],
)
def test_only_a_column_of_many_people_with_repeats_names_groups(context, expected):
    found = detect_groups(pd.DataFrame(context))
    assert (found and (found.column, found.count)) == expected


@pytest.mark.parametrize(
    "name", ["session_id", "device", "order_no", "store", "group", "pid", "userName", "cust_id"]
)
def test_any_repeated_identifier_defines_groups(name):
    assert detect_groups(pd.DataFrame({name: [f"g{x // 20}" for x in range(2000)]})).count == 100


@pytest.mark.parametrize(
    ("name", "value_count"),
    [("region", 50), ("class_id", 10), ("class_id", 100), ("plan_id", 10), ("device", 10)],
)
def test_a_category_defines_no_groups(name, value_count):
    assert detect_groups(pd.DataFrame({name: np.arange(2000) % value_count})) is None


def test_an_entity_takes_precedence_over_a_coarser_id():
    rows = np.arange(2000)
    metadata = pd.DataFrame({"product_id": rows % 40, "session_id": rows // 4})
    assert detect_groups(metadata).column == "session_id"


def test_rules_account_for_explicit_groups():
    rows = np.arange(800)
    groups, truth = rows // 100, rows % 4 > 0
    y_pred = {"a": truth, "b": truth & (groups > 0)}
    data = {"zone": np.where(groups < 2, "north", "south")}
    assert len(mars.compare(truth, y_pred, data=data).explain("a")) == 1
    assert mars.compare(truth, y_pred, data=data, groups=groups).explain("a").empty
