"""Every count against plain set arithmetic."""

from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import mars_mlflow as mars


class Oracle:
    def __init__(self, y_true, y_pred, positive):
        self.positives = {i for i, y in enumerate(y_true) if positive in (None, y)}
        alerts = {
            name: {(i, y) for i, y in enumerate(labels) if positive in (None, y)}
            for name, labels in y_pred.items()
        }
        self.finds = {name: {i for i, y in a if y == y_true[i]} for name, a in alerts.items()}
        self.errs = {name: {(i, y) for i, y in a if y != y_true[i]} for name, a in alerts.items()}
        self.everyone = self.get_true_positives(y_pred)

    def get_true_positives(self, group):
        return set().union(*(self.finds[name] for name in group))

    def get_false_positives(self, group):
        return set().union(*(self.errs[name] for name in group))

    def compute_shinethrough(self, group):
        return self.get_true_positives(group) - self.get_true_positives(
            set(self.finds) - set(group)
        )

    def compute_occlusion(self, group):
        return self.everyone - self.get_true_positives(group)

    def compute_metrics(self, group):
        true, false = len(self.get_true_positives(group)), len(self.get_false_positives(group))
        alone, occluded = len(self.compute_shinethrough(group)), len(self.compute_occlusion(group))
        return {
            "shinethrough": safe_divide(alone, len(self.everyone)),
            "shinethrough_count": alone,
            "occlusion": safe_divide(occluded, len(self.everyone)),
            "occlusion_count": occluded,
            "true_positives": true,
            "false_positives": false,
            "precision": safe_divide(true, true + false),
            "recall": safe_divide(true, len(self.positives)),
        }


def safe_divide(count, total):
    return count / total if total else np.nan


def assert_metrics(actual, expected):
    assert {key: getattr(actual, key) for key in expected} == pytest.approx(expected, nan_ok=True)


@st.composite
def draw_cohorts(draw):
    """Labels and a positive class (None for micro), on row counts around a word of 64."""
    classes = ["ant", "bee", "cat", "dog"][: draw(st.integers(2, 4))]
    rows = draw(st.sampled_from([4, 9, 63, 64, 65, 130]))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    y_true = rng.permutation(np.resize(classes, rows))
    skills = draw(st.lists(st.sampled_from([None, 0, 0.5, 0.9]), min_size=2, max_size=6))
    y_pred = {
        f"m{number}": [classes[-1]] * rows
        if skill is None
        else np.where(rng.random(rows) < skill, y_true, rng.choice(classes, rows)).tolist()
        for number, skill in enumerate(skills)
    }
    positive = draw(st.sampled_from([*classes, *[None, None] * (len(classes) > 2)]))
    return y_true.tolist(), y_pred, positive


def compare_with_oracle(cohort, **options):
    y_true, y_pred, positive = cohort
    return mars.compare(y_true, y_pred, positive=positive, **options), Oracle(*cohort)


TWO_CLASSIFIERS = [1, 1, 1, 0], {"a": [1, 1, 0, 0], "b": [0, 1, 1, 1]}, 1
ONE_FINDS_NOTHING = [1, 1, 0], {"a": [1, 0, 0], "b": [0, 0, 0], "c": [1, 1, 1]}, 1
MISSED_BY_ALL = [1, 1, 1, 0], {"a": [1, 0, 0, 0], "b": [0, 1, 0, 0], "c": [1, 1, 0, 1]}, 1
NOTHING_FOUND = [1, 1, 0], {"a": [0, 0, 1], "b": [0, 0, 0]}, 1


@given(draw_cohorts())
@example(TWO_CLASSIFIERS)
@example(ONE_FINDS_NOTHING)
@example(MISSED_BY_ALL)
@example(NOTHING_FOUND)
def test_singles_pairs_and_matrices_match_set_arithmetic(cohort):
    result, oracle = compare_with_oracle(cohort)
    assert (result.positives, result.found) == (len(oracle.positives), len(oracle.everyone))
    assert set(result.missed_ids) == oracle.positives - oracle.everyone
    assert result.missed_by_all == len(result.missed_ids)
    assert list(result.summary.index) == list(oracle.finds)
    for row in result.summary.itertuples():
        assert_metrics(row, oracle.compute_metrics([row.Index]))
    pairs = list(result.pairs.itertuples())
    assert [(row.first, row.second) for row in pairs] == list(combinations(oracle.finds, 2))
    for row in pairs:
        assert_metrics(row, oracle.compute_metrics([row.first, row.second]))
    for score in "shinethrough", "occlusion":
        cells = [[oracle.compute_metrics([r, c]) for c in result.names] for r in result.names]
        for matrix, key in (score, score), (f"{score}_counts", f"{score}_count"):
            expected = [[cell[key] for cell in row] for row in cells]
            np.testing.assert_array_equal(getattr(result, matrix), expected)


@given(draw_cohorts(), st.data())
def test_any_group_has_its_scores_and_the_ids_behind_them(cohort, data):
    result, oracle = compare_with_oracle(cohort)
    members = data.draw(st.lists(st.sampled_from(result.names), min_size=1))
    group = result.group(*members)
    assert_metrics(group, oracle.compute_metrics(members))
    assert set(group.found_ids) == oracle.get_true_positives(members)
    assert set(group.shinethrough_ids) == oracle.compute_shinethrough(members)
    assert set(group.occlusion_ids) == oracle.compute_occlusion(members)
    assert set(group.false_positive_ids) == {row for row, _ in oracle.get_false_positives(members)}


@given(draw_cohorts())
def test_each_class_is_scored_against_the_rest(cohort):
    y_true, y_pred, _ = cohort
    result, _ = compare_with_oracle(cohort)
    assert len(result.per_class) == len(set(y_true)) * len(y_pred)
    for label, rows in result.per_class.groupby("class"):
        oracle = Oracle(y_true, y_pred, label)
        assert set(rows["found"]) == {len(oracle.everyone)} == {result.for_class(label).found}
        for row in rows.itertuples():
            assert_metrics(row, oracle.compute_metrics([row.classifier]))


def test_macro_is_the_mean_over_classes_with_a_true_positive():
    result = mars.compare(list("aabbbc"), {"x": list("aabaaa"), "y": list("abbbbb")})
    assert result.positive is None
    assert result.summary["shinethrough"].tolist() == [1 / 5, 2 / 5]
    assert result.summary["shinethrough_macro"].tolist() == pytest.approx([1 / 4, 1 / 3])
    assert result.summary["occlusion_macro"].tolist() == pytest.approx([1 / 3, 1 / 4])
    assert any("macro" in note and '"c"' in note for note in result.notes)


@given(draw_cohorts())
@example(NOTHING_FOUND)
def test_greedy_path_adds_the_most_found_then_the_fewest_false_positives(cohort):
    result, oracle = compare_with_oracle(cohort)
    chosen = []
    for step in result.greedy_path.itertuples():
        found, false = (
            len(oracle.get_true_positives(chosen)),
            len(oracle.get_false_positives(chosen)),
        )
        *_, best = min(
            (
                -len(oracle.get_true_positives([*chosen, x])),
                len(oracle.get_false_positives([*chosen, x])),
                x,
            )
            for x in oracle.finds
        )
        chosen.append(best)
        assert step.classifier == best
        assert step.more_found == len(oracle.get_true_positives(chosen)) - found > 0
        assert step.more_false_positives == len(oracle.get_false_positives(chosen)) - false
        assert step.false_positives == len(oracle.get_false_positives(chosen))
    assert oracle.get_true_positives(chosen) == oracle.everyone


def make_large_cohort():
    """More than fit in one word, in few distinct patterns that differ only late in the cohort."""
    rng = np.random.default_rng(0)
    y_pred = {f"m{n:03}": [1] * 40 if n % 33 else rng.integers(2, size=40) for n in range(100)}
    return [1] * 39 + [0], y_pred, 1


@given(draw_cohorts())
@example(make_large_cohort())
@example(NOTHING_FOUND)
def test_rows_and_intersections_list_the_classifiers_of_each_true_positive(cohort):
    result, oracle = compare_with_oracle(cohort)
    finders = {i: tuple(x for x in result.names if i in oracle.finds[x]) for i in oracle.positives}
    assert result.rows["instance_id"].tolist() == sorted(finders)
    for row in result.rows.itertuples():
        expected = finders[row.instance_id]
        assert row.true_label == str(cohort[0][row.instance_id])
        assert row.pattern == "".join("x" if name in expected else "." for name in result.names)
        assert row.finders == len(expected)
        assert row.only_finder == expected[0] if len(expected) == 1 else pd.isna(row.only_finder)

    counts = Counter(filter(None, finders.values()))
    assert dict(result.intersections(1000).itertuples(index=False)) == counts
    assert result.intersections(2)["count"].tolist() == [n for _, n in counts.most_common(2)]


@given(draw_cohorts())
def test_siblings_do_not_count_against_each_other(cohort):
    families = {name: "sweep" if name in ("m0", "m1", "m4") else name for name in cohort[1]}
    result, oracle = compare_with_oracle(cohort, families=families)
    for name, count in result.summary["shinethrough_vs_families_count"].items():
        others = [other for other in families if families[other] != families[name]]
        assert count == len(oracle.finds[name] - oracle.get_true_positives(others))


def test_the_family_columns_appear_only_with_siblings():
    assert "shinethrough_vs_families" not in compare_with_oracle(MISSED_BY_ALL)[0].summary
