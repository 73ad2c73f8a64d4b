import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics

import mars_mlflow as mars
from mars_mlflow.errors import MarsError


def make_cohort(seed, rows=60, labels=None, classifiers=3):
    random = np.random.default_rng(seed)
    truth = random.random((rows, labels or random.integers(2, 7))) < 0.3
    noise = random.normal(size=(classifiers, *truth.shape))
    scores = {f"c{k}": (truth + x).round(1) for k, x in enumerate(noise)}
    return truth, {name: x > 0.8 for name, x in scores.items()}, scores


def to_label_pairs(table):
    return set(zip(*table.nonzero(), strict=True))


@pytest.mark.parametrize("seed", range(8))
def test_every_count_equals_set_arithmetic(seed):
    truth, flags, _ = make_cohort(seed)
    result = mars.compare(sparse.csr_array(truth), {x: sparse.csr_array(flags[x]) for x in flags})
    found = {name: to_label_pairs(x & truth) for name, x in flags.items()}
    everyone = set.union(*found.values())

    def compute_expected(*names):
        inside = set.union(*(found[x] for x in names))
        outside = set().union(*(found[x] for x in found if x not in names))
        false = set.union(*(to_label_pairs(flags[x] & ~truth) for x in names))
        return [inside - outside, everyone - inside, inside, false]

    columns = ["shinethrough_count", "occlusion_count", "true_positives", "false_positives"]
    assert (result.positives, result.found) == (truth.sum(), len(everyone))
    assert set(result.missed_ids) == {row for row, _ in to_label_pairs(truth) - everyone}
    listed = result.rows[["instance_id", "true_label"]].astype(int)
    assert set(map(tuple, listed.to_numpy())) == to_label_pairs(truth)
    assert result.intersections()["count"].sum() == result.greedy_path["more_found"].sum()
    for pair in result.pairs.to_dict("records"):
        sets, group = (
            compute_expected(pair["first"], pair["second"]),
            result.group(*list(pair.values())[:2]),
        )
        assert (
            [pair[x] for x in columns] == [getattr(group, x) for x in columns] == [*map(len, sets)]
        )
        assert set(group.shinethrough_ids) == {row for row, _ in sets[0]}
    per_class = result.per_class.set_index(["class", "classifier"])
    for name in flags:
        assert result.summary.loc[name, columns].tolist() == [*map(len, compute_expected(name))]
        for label in result.classes:
            observed = [sum(x == int(label) for _, x in each) for each in compute_expected(name)]
            assert per_class.loc[(label, name), columns].tolist() == observed
            assert result.for_class(label).summary.loc[name, columns].tolist() == observed


@pytest.mark.parametrize("seed", range(8))
def test_the_usual_metrics_equal_scikit_learns(seed):
    truth, flags, scores = make_cohort(seed, classifiers=2)
    result = mars.compare(truth, flags, scores=scores)
    observed, per_class = result.summary.loc["c0"], result.per_class.query("classifier == 'c0'")
    names = ["precision", "recall", "f1", "roc_auc", "average_precision"]
    for average, actual in [
        (None, per_class[names].fillna(0).to_numpy().T),
        ("micro", observed[names]),
        ("macro", observed[[f"{name}_macro" for name in names]]),
    ]:
        reference = [
            *metrics.precision_recall_fscore_support(
                truth, flags["c0"], average=average, zero_division=0
            )[:3],
            metrics.roc_auc_score(truth, scores["c0"], average=average),
            metrics.average_precision_score(truth, scores["c0"], average=average),
        ]
        np.testing.assert_allclose(np.array(actual, float), reference)
    assert observed["accuracy"] == pytest.approx(metrics.accuracy_score(truth, flags["c0"]))
    assert observed["mcc"] == pytest.approx(
        metrics.matthews_corrcoef(truth.ravel(), flags["c0"].ravel())
    )


def test_labels_that_no_row_or_every_row_has_count_as_in_scikit_learn():
    truth, flags, scores = make_cohort(0, labels=4)
    truth[:, 0], truth[:, 1] = False, True
    observed = mars.compare(truth, flags, scores=scores).summary.loc["c0"]
    f1 = metrics.f1_score(truth, flags["c0"], average="macro", zero_division=0)
    assert observed["f1_macro"] == pytest.approx(f1)
    assert observed["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(truth.ravel(), scores["c0"].ravel())
    )


def test_one_label_is_a_whole_binary_comparison():
    truth, flags, scores = make_cohort(1, rows=200, labels=3)
    plain = mars.compare(
        truth[:, 2], {x: flags[x][:, 2] for x in flags}, scores={x: scores[x][:, 2] for x in flags}
    )
    for one in (
        mars.compare(truth, flags, scores=scores).for_class(2),
        mars.compare(truth, flags, scores=scores, positive=2),
    ):
        pd.testing.assert_frame_equal(one.summary, plain.summary)
        assert one.verdict == plain.verdict
        assert one.at_equal_alerts().found == plain.at_equal_alerts().found
        assert one.combine().members == plain.combine().members
        assert one.suspect_labels().index.equals(plain.suspect_labels().index)


@pytest.mark.parametrize("method", ["combine", "at_equal_alerts", "explain", "suspect_labels"])
def test_what_needs_one_label_explains_how_to_get_it(method):
    truth, flags, scores = make_cohort(2)
    result = mars.compare(truth, flags, scores=scores, data={"x": range(60)})
    assert result.verdict is None
    with pytest.raises(MarsError, match="for_class"):
        getattr(result, method)()


def test_segments_examples_and_the_report(tmp_path):
    truth, flags, scores = make_cohort(3, labels=3)
    ward = np.array(["east", "west"] * 30)
    result = mars.compare(truth, flags, scores=scores, data={"ward": ward}, by="ward", show="ward")
    west = mars.compare(truth[1::2], {name: x[1::2] for name, x in flags.items()})
    columns = ["shinethrough_count", "true_positives", "false_positives"]
    table = result.by().query("segment == 'ward=west'")
    assert table[columns].to_numpy().tolist() == west.summary[columns].to_numpy().tolist()
    row = truth.sum(axis=1).argmax()
    listed = ", ".join(f'"{label}"' for label in np.flatnonzero(truth[row]))
    assert result.examples([row]).loc[row, "true_label"] == f"[{listed}]"
    page = result.save(tmp_path, pictures=False).read_text()
    assert f"{truth.sum()} labels that the 60 rows have" in page
    assert len(pd.read_csv(tmp_path / "rows.csv")) == truth.sum()
    assert len(result.figure("roc", average="macro").data) == 3
    assert "labels" in result._repr_html_()


def test_the_gate_counts_labels_lost_and_newly_flagged():
    truth, flags, _ = make_cohort(4)
    old, new = flags["c0"], flags["c1"]
    whole = mars.compare(truth, flags).gate("c0", "c1").table.iloc[0]
    assert whole.lost == (truth & old & ~new).sum()
    assert whole.new_false == (~truth & new & ~old).sum()
    assert whole.baseline_left_alone == (~truth & ~old).sum()
    assert not mars.compare(truth, {"old": old, "all": old | True}).gate("old", "all").passed


def test_labels_that_change_together_are_one_piece_of_evidence():
    truth = np.ones((40, 20), bool)
    truth[20:] = False
    old, new = truth.copy(), truth.copy()
    old[:2], new[2:6] = False, False  # Four rows against two, though 80 labels against 40.
    assert mars.compare(truth, {"old": old, "new": new}).gate("old", "new").status != "fail"


@pytest.mark.parametrize("score", ["shinethrough", "occlusion"])
def test_labels_that_always_go_together_give_the_interval_of_one(score):
    truth, flags, _ = make_cohort(0, rows=200, labels=1)
    one = mars.compare(truth[:, 0], {name: x[:, 0] for name, x in flags.items()})
    five = mars.compare(truth.repeat(5, 1), {name: x.repeat(5, 1) for name, x in flags.items()})
    assert five.found == 5 * one.found
    ends = [f"{score}_low", f"{score}_high"]
    pd.testing.assert_frame_equal(five.summary[ends], one.summary[ends])
    pd.testing.assert_frame_equal(five.pairs[ends], one.pairs[ends])
