import numpy as np
import pandas as pd
import pytest

ROW_COUNT = 240
SICK = np.random.default_rng(1).random(ROW_COUNT) < 0.4
NOISE = np.random.default_rng(2).normal(size=ROW_COUNT).round(5)
DAYS = pd.Timestamp("2023-01-02") + pd.to_timedelta(7 * np.arange(ROW_COUNT) + 5 * SICK, "D")
# Each column determines the label, if it is preprocessed correctly.
PREDICTIVE_COLUMNS = {
    "missing": np.where(SICK, np.nan, NOISE),
    "blanks": [" " if n % 40 == 0 else f"{x:,.1f}" for n, x in enumerate(5000 * SICK + NOISE + 9)],
    "category": np.where(SICK, "red", np.where(NOISE > 0, "blue", "teal")),
    "missing_category": np.where(SICK, "?", np.where(NOISE > 0, "blue", "teal")),
    "text": [f"visit {n} went {'badly' if x else 'well'} today" for n, x in enumerate(SICK)],
    "weekday": DAYS.strftime("%d.%m.%Y"),
}
LABELS = np.where(SICK, "sick", "well")


@pytest.fixture
def mixed_table():
    return pd.DataFrame({**PREDICTIVE_COLUMNS, "noise": NOISE, "label": LABELS})


def stack_scores(trained):
    return np.column_stack(list(trained.rows.scores.values()))


@pytest.mark.parametrize("name", PREDICTIVE_COLUMNS)
def test_each_kind_of_column_can_be_learned_from(
    make_problem, fit, compute_accuracy, mixed_table, name
):
    assert compute_accuracy(fit(make_problem(mixed_table[[name, "noise", "label"]]), "lr")) > 0.93


def test_an_id_that_leaks_the_label_is_not_a_feature(make_problem, fit, compute_accuracy):
    frame = pd.DataFrame({"id": range(ROW_COUNT), "noise": NOISE, "label": np.sort(LABELS)})
    assert compute_accuracy(fit(make_problem(frame), "dt")) < 0.7


@pytest.mark.parametrize(("rows", "kind"), [(8, "category"), (24, "text")])
@pytest.mark.parametrize("code", ["lr", "nb"])
def test_a_tiny_table_of_every_kind_trains(make_problem, fit, mixed_table, rows, kind, code):
    problem = make_problem(mixed_table.head(rows))
    assert problem.dataset.formats["text"].kind == kind
    assert np.isfinite(stack_scores(fit(problem, code))).all()


@pytest.mark.parametrize("name", PREDICTIVE_COLUMNS)
def test_a_column_may_be_empty_in_all_training_rows(make_problem, fit, mixed_table, name):
    frame = mixed_table[["noise", "label"]].assign(
        day=range(ROW_COUNT), late=mixed_table[name].iloc[190:]
    )
    assert np.isfinite(
        stack_scores(fit(make_problem(frame, kind="time", column="day"), "lr"))
    ).all()


@pytest.mark.parametrize("kind", ["holdout", "cv"])
def test_a_test_row_has_no_effect_on_how_the_others_are_scored(
    make_problem, fit, mixed_table, kind
):
    before = make_problem(mixed_table, kind=kind)
    test_indices = before.folds[0].test
    columns = ["missing", "noise", "category", "text", "weekday"]
    mixed_table.loc[test_indices[0], columns] = [
        1e6,
        -1e6,
        "new",
        "something else entirely",
        "25.12.1970",
    ]
    first, second = (
        stack_scores(fit(x, "lr"))[: len(test_indices)]
        for x in (before, make_problem(mixed_table, kind=kind))
    )
    assert (first[0] != second[0]).any()
    np.testing.assert_array_equal(first[1:], second[1:])


def test_the_order_of_columns_changes_nothing(make_problem, fit, build, mixed_table):
    mixed_table = mixed_table.assign(**{"a+b": NOISE**2, "a*b": NOISE**3})
    forward, backward = make_problem(mixed_table), make_problem(mixed_table.iloc[:, ::-1])
    assert forward.compute_key(build("rf")) == backward.compute_key(build("rf"))
    first, second = (fit(x, "rf", n_estimators=5) for x in (forward, backward))
    np.testing.assert_array_equal(stack_scores(first), stack_scores(second))
    matrices = [x.model.preprocessor.transform(forward.features) for x in (first, second)]
    np.testing.assert_array_equal(*matrices)


def test_numbered_columns_are_in_natural_order(make_problem, fit):
    steps = {f"t{n}": np.arange(ROW_COUNT) == n for n in (10, 2, 1)}
    problem = make_problem(pd.DataFrame({**steps, "z": NOISE, "label": LABELS}))
    assert fit(problem, "nb").model.preprocessor.transformers_[0][2] == ["t1", "t2", "t10", "z"]


@pytest.mark.parametrize("code", ["lr", "svm"])
def test_a_class_absent_from_a_training_fold_gets_the_lowest_score(
    make_problem, fit, compute_accuracy, table, code
):
    table.loc[7, "label"] = "odd"
    trained = fit(make_problem(table, kind="cv"), code)
    row = stack_scores(trained)[trained.rows.ids.get_loc(7)]
    assert list(trained.rows.scores) == ["odd", "sick", "well"]
    assert row[0] <= row[1:].min()
    assert compute_accuracy(trained) > 0.85


def test_a_small_vocabulary_gives_no_columns_of_rounding_errors(make_problem, fit):
    tokens = np.random.default_rng(3).choice(
        ["late", "paid", "angry", "fine", "call"], (ROW_COUNT, 6)
    )
    problem = make_problem(pd.DataFrame({"note": [" ".join(x) for x in tokens], "label": LABELS}))
    assert fit(problem, "nb").model.preprocessor.transform(problem.features).shape == (ROW_COUNT, 5)
