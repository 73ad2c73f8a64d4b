from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import mars_mlflow as mars
from benchmarks import scenarios
from benchmarks.verdict_simulation import simulate_verdicts


def compare_scores(y_true, scores, **options):
    y_pred = {name: (score > np.median(score)).astype(int) for name, score in scores.items()}
    keyed = {name: {1: score} for name, score in scores.items()}
    return mars.compare(y_true, y_pred, scores=keyed, **options)


def make_cohort(seed, rows, classifiers, decimals=12):
    """Specialists in two kinds of positive."""
    rng = np.random.default_rng(seed)
    y_true, kind = rng.permutation(np.resize([1, 0, 0], rows)), rng.integers(2, size=rows)
    return y_true, {
        f"m{n}": (rng.uniform(0, 5) * y_true * (kind == n % 2) + rng.normal(size=rows)).round(
            decimals
        )
        for n in range(classifiers)
    }


def compute_reference_scores(first, second):
    """Each rule's priorities, from the normal scores of the ranks."""
    a, b = (stats.norm.ppf((stats.rankdata(x) - 0.5) / len(x)) for x in (first, second))
    yield from (a + b, 3 * a + b, 7 * a - 3 * b, np.maximum(a, b), np.maximum(a, b - 0.5))
    yield np.where(b < stats.norm.ppf(0.15), -np.inf, a)


@given(st.integers(0, 999), st.integers(6, 200), st.integers(2, 5), st.data())
def test_counts_match_trying_every_rule_by_hand(seed, rows, classifiers, data):
    y_true, scores = make_cohort(seed, rows, classifiers)
    budget = data.draw(st.integers(1, rows))
    verdict = compare_scores(y_true, scores, budget=budget).verdict

    def count_true_positives(combined_score, *, tie_order, budget=budget):
        return y_true[np.argsort(-combined_score - tie_order * 1e-4 * y_true)[:budget]].sum()

    def find_best(members, tie_order):
        priorities = (
            x
            for pair in permutations(members, 2)
            for x in compute_reference_scores(*map(scores.get, pair))
        )
        return max(
            count_true_positives(np.maximum(x, -99), tie_order=tie_order) for x in priorities
        )

    assert verdict.single_found == max(
        count_true_positives(score, tie_order=0) for score in scores.values()
    )
    assert verdict.pair_found <= find_best(verdict.pair, tie_order=1)
    assert verdict.gain_shown or verdict.pair_found >= find_best(scores, tie_order=-1)
    assert verdict.gain_shown == (verdict.p_value <= 0.05)
    assert all(name in verdict.rule for name in verdict.pair)
    curve = verdict.curve.set_index("budget") * y_true.sum()
    assert curve.loc[budget].tolist() == pytest.approx([verdict.single_found, verdict.pair_found])
    for alerts, single in curve["single"][::15].items():
        assert single == pytest.approx(
            count_true_positives(scores[verdict.single], tie_order=0, budget=alerts)
        )


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_rows_and_classifiers_changes_nothing_despite_ties(seed):
    y_true, scores = make_cohort(seed, 300, 4, decimals=0)
    order = np.random.default_rng(seed).permutation(300)
    result = compare_scores(y_true, scores)
    shuffled = compare_scores(y_true[order], {name: score[order] for name, score in scores.items()})
    assert shuffled.to_dict() == result.to_dict()

    backwards = compare_scores(y_true, dict(reversed(scores.items())))
    assert backwards.verdict == result.verdict
    pd.testing.assert_frame_equal(backwards.summary[::-1], result.summary, check_exact=True)
    pd.testing.assert_frame_equal(backwards.greedy_path, result.greedy_path)
    assert sorted(backwards.delong["p_value"]) == pytest.approx(sorted(result.delong["p_value"]))


@pytest.mark.parametrize("positives_first", [True, False])
def test_ties_favour_neither_label(positives_first):
    y_true = np.repeat([1, 0] if positives_first else [0, 1], 2000)
    nearly_flat = np.append(np.ones(3999), 0)
    verdict = compare_scores(y_true, {"a": nearly_flat, "b": nearly_flat}, budget=1000).verdict
    assert 450 < verdict.single_found < 550  # A fair draw has mean 500 and deviation 14.
    assert abs(verdict.pair_found - verdict.single_found) <= 1


@pytest.mark.parametrize(
    ("budget", "alerts"), [(None, 20), (7, 7), (7.0, 7), (0.25, 15), (1e-9, 1)]
)
def test_the_budget_is_the_positives_a_count_or_a_share(budget, alerts):
    assert compare_scores(*make_cohort(0, 60, 2), budget=budget).verdict.budget == alerts


@pytest.mark.parametrize("budget", [0, -3, 1.0, 2.5, 61, True, "10", np.nan, np.inf])
def test_a_meaningless_budget_is_rejected(budget):
    with pytest.raises(mars.MarsError, match="from 1 to 60"):
        compare_scores(*make_cohort(0, 60, 2), budget=budget)


@pytest.mark.parametrize("world", ["copies", "equals", "catching up", "tied equals"])
def test_a_gain_is_rarely_shown_where_there_is_none(world):
    results = simulate_verdicts(world, 1_000, 6, trial_count=40)
    assert sum(verdict.sentence.startswith("Significant gain") for verdict in results) <= 2
    # The test has work to do: taking the better count at face value would often be wrong.
    assert sum(verdict.pair_found > verdict.single_found for verdict in results) > 15


@pytest.mark.parametrize(
    ("world", "words"),
    [
        ("specialists", "interleaved"),
        ("narrow", "to 1"),
        ("weaker", "weighted mean"),
        ("veto", "m1 vetoes"),
    ],
)
def test_each_kind_of_gain_is_shown_with_its_rule(world, words):
    results = simulate_verdicts(world, 2_000, 2, trial_count=20)
    assert sum(verdict.gain_shown and words in verdict.rule for verdict in results) >= 17


@pytest.mark.parametrize(("rows", "classifiers"), [(3_000, 150), (60_000, 8)])
@pytest.mark.parametrize("world", ["specialists", "equals"])
def test_screening_keeps_a_true_gain_and_adds_no_false_one(world, rows, classifiers):
    sample = scenarios.draw_cohort(world, np.random.default_rng(0), rows, classifiers)
    verdict = scenarios.compare_scores(*sample).verdict
    assert verdict.pair_found > verdict.single_found
    assert verdict.gain_shown == (world == "specialists")
    assert verdict.pairs_tried == classifiers * (classifiers - 1) // 2


def test_flips_of_a_part_of_the_pairs_show_a_gain_that_the_bound_would_not(monkeypatch):
    sample = scenarios.draw_cohort("specialists", np.random.default_rng(0), 1_000, 70)
    assert scenarios.compare_scores(*sample).verdict.gain_shown
    monkeypatch.setattr("mars_mlflow.metrics.pairing.significance._MAX_SUBSETS", 1)
    assert not scenarios.compare_scores(*sample).verdict.gain_shown


def test_the_sign_flip_test_flips_whole_groups():
    rng, shown = np.random.default_rng(0), []
    for world, patients in [("equals", 200)] * 8 + [("specialists", 1_500)]:
        y_true, scores, data = scenarios.draw_grouped_cohort(
            world, rng, 20 * patients, 3, group_size=20
        )
        results = [scenarios.compare_scores(y_true, scores, data=x) for x in (data, None)]
        shown.append([result.verdict.gain_shown for result in results])
    by_patient, by_row = np.sum(shown[:-1], axis=0)
    assert by_patient == 0 < by_row
    assert shown[-1] == [True, True]
    assert 'Several rows share a "patient" (1,500 in all)' in " ".join(results[0].notes)


@pytest.mark.parametrize("as_logits", [False, True])
@pytest.mark.parametrize("independent", [True, False])
def test_several_classes_are_judged_by_a_vote(independent, as_logits):
    rng = np.random.default_rng(0)
    y_true, noise = rng.integers(4, size=1_500), rng.normal(size=(2, 1_500, 4))
    logits = 1.5 * np.eye(4)[y_true] + (noise if independent else [noise[0], noise.sum(axis=0)])
    a, b = special.softmax(logits, axis=-1)
    scores = dict(zip("ab", logits if as_logits else (a, b), strict=True))
    result = mars.compare(y_true, {n: x.argmax(axis=1) for n, x in scores.items()}, scores=scores)
    verdict = result.verdict
    votes = [((w * a + (1 - w) * b).argmax(axis=1) == y_true).sum() for w in (0.3, 0.5, 0.7)]
    assert (verdict.budget, verdict.pair_found) == (1_500, max(votes))
    assert verdict.single_found == result.summary["true_positives"].max()
    assert verdict.gain_shown == independent
    assert verdict.curve["pair"].iloc[-1] == max(votes) / 1_500


@pytest.mark.parametrize("seed", range(4))
def test_a_tie_in_the_top_k_goes_to_the_higher_auc(seed):
    y_true = np.arange(200) % 4 == 0
    better = np.random.default_rng(seed).normal(size=200) + y_true
    worse = np.where(better >= np.sort(better)[-50], better, -10 - better)
    assert compare_scores(y_true * 1, {"a": worse, "b": better}).verdict.single == "b"
