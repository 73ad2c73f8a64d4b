import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mars_mlflow.errors import MarsError
from mars_mlflow.training.job import SplitOptions
from mars_mlflow.training.splits import find_duplicates, make_folds

FEATURES = ["x1", "x2", "x3"]


def split_distinct_rows(labels, column=None, **options):
    """Split rows that are all different."""
    series = None if column is None else pd.Series(column)
    options = SplitOptions(column=None if column is None else "c", **options)
    return make_folds(options, np.asarray(labels), np.arange(len(labels)), series)


def count_shared_rows(problem):
    """How many different feature rows are on both sides, counted without `find_duplicates`."""
    rows = pd.Series(list(problem.features.itertuples(index=False)))
    return sum(len(set(rows[fold.train]) & set(rows[fold.test])) for fold in problem.folds)


@pytest.fixture
def duplicated_table(table):
    """A third of the rows twice, each copy with a group and a time of its own."""
    frame = pd.concat([table, table.head(80)], ignore_index=True)
    return frame.assign(c=frame.index // 4)


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.5])
def test_holdout_is_stratified(fraction):
    labels = np.repeat([0, 1, 2], [900, 80, 20])
    (fold,) = split_distinct_rows(labels, test_size=fraction)
    assert np.bincount(labels[fold.test]).tolist() == [900 * fraction, 80 * fraction, 20 * fraction]
    assert sorted([*fold.train, *fold.test]) == list(range(1000))


def test_a_class_of_two_rows_is_on_both_sides_and_a_class_of_one_trains():
    labels = np.repeat([0, 1, 2], [40, 2, 1])
    (fold,) = split_distinct_rows(labels)
    assert np.bincount(labels[fold.train]).tolist() == [30, 1, 1]


@pytest.mark.parametrize("kind", ["holdout", "random", "cv"])
def test_the_seed_alone_decides_the_split(kind):
    first, again, other = (
        split_distinct_rows([0, 1] * 50, kind=kind, seed=x)[0].test for x in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "holdout"},
        {"kind": "cv"},
        {"kind": "cv", "column": "c"},
        {"kind": "group", "column": "c"},
        {"kind": "time", "column": "c"},
    ],
    ids=str,
)
def test_no_test_row_has_a_copy_in_training(make_problem, duplicated_table, options):
    problem = make_problem(
        duplicated_table if "column" in options else duplicated_table.drop(columns="c"), **options
    )
    assert list(problem.features) == FEATURES
    assert count_shared_rows(problem) == 0
    assert all(len(fold.train) >= 160 for fold in problem.folds)


def test_the_random_split_reports_leaked_duplicates(make_problem, duplicated_table):
    problem = make_problem(duplicated_table.drop(columns="c"), kind="random")
    assert len(problem.test_indices) == 80
    assert count_shared_rows(problem) > 0
    assert f"{count_shared_rows(problem)} test rows have a duplicate" in problem.choices[-1]


def test_duplicates_are_equal_values_in_any_bit_pattern():
    frame = pd.DataFrame({"x": [0.0, -0.0, np.nan, -np.nan, 0.0], "k": [*"aaaab"]})
    assert find_duplicates(frame).tolist() == [0, 0, 2, 2, 4]


def test_a_common_value_is_split_like_any_rows(make_problem, table):
    table.loc[:99, FEATURES] = 0.0
    (fold,) = make_problem(table).folds
    assert 15 < (fold.test < 100).sum() < 35


def test_keep_copies_retains_duplicates(make_problem):
    days = np.arange(2400)
    frame = pd.DataFrame({"day": days, "size": days % 200, "label": days % 2})
    with pytest.raises(MarsError, match=r"duplicates of test rows.*split\.keep_copies=true"):
        make_problem(frame, kind="time", column="day")
    problem = make_problem(frame, kind="time", column="day", keep_copies=True)
    assert "1,800 training and 600 test rows; 600 test rows have a duplicate" in problem.choices[-1]


def test_cross_validation_tests_each_row_once_in_even_stratified_folds():
    labels = np.repeat([0, 1, 2], [83, 14, 6])
    folds = split_distinct_rows(labels, kind="cv")
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(103))
    counts = np.array([np.bincount(labels[fold.test]) for fold in folds])
    assert np.ptp(counts, axis=0).max() == np.ptp(counts.sum(axis=1)) == 1


@given(
    sizes=st.lists(st.integers(1, 60), min_size=3, max_size=25),
    classes=st.integers(2, 6),
    by_group=st.booleans(),
    kind=st.sampled_from(["group", "cv"]),
    seed=st.integers(0, 99),
)
def test_no_group_is_on_both_sides_and_neither_side_is_empty(sizes, classes, by_group, kind, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.random.default_rng(seed).integers(classes, size=len(groups))
    for fold in split_distinct_rows(
        labels[groups] if by_group else labels, groups, kind=kind, folds=3, seed=seed
    ):
        assert set(groups[fold.train]).isdisjoint(groups[fold.test])
        assert 0 < len(fold.test) == len(groups) - len(fold.train) < len(groups)


@pytest.mark.parametrize("seed", range(12))
def test_one_large_group_does_not_distort_the_test_size(seed):
    groups = np.repeat(np.arange(11), [600] + [40] * 10)
    (fold,) = split_distinct_rows(np.arange(1000) % 2, groups, kind="group", seed=seed)
    assert len(fold.test) == 240


def test_folds_of_uneven_groups_are_as_even_as_they_can_be():
    groups = np.repeat(np.arange(9), [100, 100] + [20] * 5 + [2] * 2)
    folds = split_distinct_rows(np.arange(304) % 2, groups, kind="cv", folds=3)
    assert sorted(len(fold.test) for fold in folds) == [100, 102, 102]


@pytest.mark.parametrize("seed", range(5))
def test_groups_with_a_rare_class_are_stratified(seed):
    labels = np.zeros(1000, int)
    labels[[5, 15, 25, 35]] = 1
    (fold,) = split_distinct_rows(labels, np.arange(1000) // 10, kind="group", seed=seed)
    assert (labels[fold.test].sum(), len(fold.test)) == (1, 250)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y", "%j"])
def test_the_time_split_tests_the_latest_rows_and_keeps_ties_together(make_problem, table, pattern):
    days = np.random.default_rng(0).integers(40, size=len(table))
    dates = pd.Timestamp("2024-01-10") + pd.to_timedelta(days, "D")
    (fold,) = make_problem(
        table.assign(when=dates.strftime(pattern)), kind="time", column="when"
    ).folds
    assert days[fold.train].max() < days[fold.test].min()
    assert abs(len(fold.test) - 60) <= np.bincount(days).max() / 2


def test_a_test_file_gives_the_test_rows_and_takes_its_copies_out_of_training(
    make_problem, table, tmp_path
):
    test = table.tail(60).assign(id=[f"t{n}" for n in range(60)])
    test.iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False)
    problem = make_problem(table.head(190), kind="file", path=str(tmp_path / "test.csv"))
    assert problem.folds[0].train.tolist() == list(range(180))
    assert problem.test_ids.tolist() == test.id.tolist()
    assert problem.features.iloc[problem.test_indices].x1.tolist() == test.x1.tolist()
    assert list(problem.labels[problem.test_indices]) == test.label.tolist()
    assert "10 duplicates of test rows left out" in problem.choices[-1]


@pytest.mark.parametrize("kind", ["holdout", "random", "group", "time", "file"])
def test_validation_rows_come_from_the_training_rows(make_problem, table, tmp_path, kind):
    table.assign(x1=table.x1 + 1).to_csv(tmp_path / "test.csv", index=False)
    by_column = {"column": "c"}
    options = {"group": by_column, "time": by_column, "file": {"path": str(tmp_path / "test.csv")}}
    frame = table.assign(c=table.index // 4) if kind in ("group", "time") else table
    problem = make_problem(frame, kind=kind, **options.get(kind, {}))
    (inner,) = problem.split_for_validation().folds
    assert sorted([*inner.train, *inner.test]) == problem.folds[0].train.tolist()


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        (1, {"kind": "group"}, r"needs a column\. Add split\.column"),
        (1, {"kind": "file"}, r"Add split\.path"),
        (1, {"kind": "stratified"}, "split must be one of .*; got 'stratified'"),
        (1, {"column": "c"}, "split=holdout takes no column"),
        (1, {"test_size": 25}, r"test_size must be in \(0, 1\); got 25"),
        (1, {"kind": "time", "column": "c"}, "holds one value"),
        (1, {"kind": "group", "column": "c"}, "leaves 0 test rows"),
        (["may", "june"] * 120, {"kind": "time", "column": "c"}, "has no order"),
        ([1, 2, None] * 80, {"kind": "group", "column": "c"}, "has 80 missing values"),
        ([1, 2, 3] * 80, {"kind": "cv", "column": "c"}, "only 3 distinct groups"),
    ],
)
def test_an_impossible_split_is_rejected(make_problem, table, column, options, message):
    with pytest.raises(MarsError, match=message):
        make_problem(table.assign(c=column), **options)


def test_a_test_set_without_positives_is_rejected(make_problem, table):
    frame = table.sort_values("label").assign(day=range(len(table)))
    with pytest.raises(MarsError, match='no "sick" among the test rows'):
        make_problem(frame, kind="time", column="day")
