import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import mars_mlflow as mars
from mars_mlflow.data.expansion import expand_counts
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.counting import RowCounter

ROW_COUNT = 90
KINDS = ["binary", "multiclass", "multilabel"]
FRAMES = ["summary", "pairs", "per_class", "greedy_path", "delong"]


def generate_cohort(kind, seed):
    """Return a generator, y_true, y_pred and scores, with ties for odd seeds."""
    rng = np.random.default_rng(seed)
    if kind == "multiclass":
        y_true = rng.integers(3, size=ROW_COUNT)
        signal = np.eye(3)[y_true]
    else:
        shape = ROW_COUNT if kind == "binary" else (ROW_COUNT, 3)
        signal = y_true = (rng.random(shape) < 0.4).astype(int)
    y_pred, scores = {}, {}
    for name in "abc":
        score = (0.05 + 0.2 * signal + 0.7 * rng.random(signal.shape)).round(1 if seed % 2 else 9)
        if kind == "multiclass":
            score /= score.sum(axis=1, keepdims=True)
        y_pred[name] = score.argmax(axis=1) if kind == "multiclass" else (score > 0.5).astype(int)
        scores[name] = score
    return rng, y_true, y_pred, scores


def draw_weights(rng):
    return rng.lognormal(0, 1, ROW_COUNT) * (rng.random(ROW_COUNT) > 0.1)


def collect_frames(result):
    frames = {name: getattr(result, name) for name in FRAMES}
    frames |= {
        "intersections": result.intersections(),
        "segments": result.by("site", "age"),
        "confusion": result.confusion_matrix("a"),
        "calibration": result.calibration_curve("a"),
    }
    if result.rankings:
        frames["top_k"] = result.at_equal_alerts(0.25).summary
    return frames


def draw_metadata(rng):
    sites, ages = rng.choice(["x", "y"], ROW_COUNT), rng.integers(20, 80, ROW_COUNT)
    return pd.DataFrame({"site": sites, "age": ages})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_weighted_metrics_equal_scikit_learn(kind, seed):
    rng, y_true, y_pred, scores = generate_cohort(kind, seed)
    options = {"sample_weight": draw_weights(rng)}
    result = mars.compare(y_true, y_pred, scores=scores, **options)
    predicted, score = y_pred["b"], scores["b"]
    indicators = np.eye(3)[y_true] if kind == "multiclass" else y_true
    flat_labels = y_true.ravel(), predicted.ravel()
    flat_weights = options["sample_weight"].repeat(y_true.size // ROW_COUNT)
    expected = {
        "accuracy": sk.accuracy_score(y_true, predicted, **options),
        "mcc": sk.matthews_corrcoef(*flat_labels, sample_weight=flat_weights),
    }
    for suffix, average in {"": "micro", "_macro": "macro"}.items():
        if kind == "binary" and suffix:
            continue
        rates = sk.precision_recall_fscore_support(
            y_true, predicted, average="binary" if kind == "binary" else average, **options
        )
        values = dict(zip(["precision", "recall", "f1"], rates, strict=False))
        for name in ("roc_auc", "average_precision"):
            function = getattr(sk, f"{name}_score")
            values[name] = function(indicators, score, average=average, **options)
        expected |= {name + suffix: value for name, value in values.items()}
    assert result.summary.loc["b", list(expected)].to_dict() == pytest.approx(expected, abs=1e-10)
    np.testing.assert_allclose(
        result.confusion_matrix("b"), sk.confusion_matrix(*flat_labels, sample_weight=flat_weights)
    )
    if kind == "binary":
        aucs = result.summary["roc_auc"]
        assert result.delong["difference"][0] == pytest.approx(aucs["a"] - aucs["b"])


@pytest.mark.parametrize("variant", ["plain", "groups", "weights", "abstentions"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_counts_equal_repeated_rows(kind, seed, variant):
    rng, y_true, y_pred, scores = generate_cohort(kind, seed)
    counts, data = rng.integers(5, size=ROW_COUNT), draw_metadata(rng)
    vectors = {
        "groups": {"groups": rng.integers(30, size=ROW_COUNT)},
        "weights": {"sample_weight": draw_weights(rng)},
    }.get(variant, {})
    options = {}
    if variant == "abstentions" and kind != "multilabel":
        y_pred["c"] = np.where(rng.random(ROW_COUNT) < 0.2, 9, y_pred["c"])
        options = {"abstain": 9}
    rows = np.arange(ROW_COUNT).repeat(counts)

    def repeat_rows(arrays):
        return {name: values[rows] for name, values in arrays.items()}

    counted = mars.compare(
        y_true, y_pred, scores=scores, counts=counts, data=data, **vectors, **options
    )
    repeated = mars.compare(
        y_true[rows],
        repeat_rows(y_pred),
        scores=repeat_rows(scores),
        data=data.iloc[rows].reset_index(drop=True),
        **repeat_rows(vectors),
        **options,
    )
    actual = collect_frames(counted)
    for name, expected in collect_frames(repeated).items():
        pd.testing.assert_frame_equal(actual[name], expected, obj=name, rtol=1e-8, atol=1e-10)
    pd.testing.assert_frame_equal(counted.roc_curve("a"), repeated.roc_curve("a"))


@pytest.mark.parametrize("factor", [1e-6, 37.1])
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_scaling_weights_changes_no_ratio_interval_or_p_value(kind, has_groups, factor):
    rng, y_true, y_pred, scores = generate_cohort(kind, 5)
    weights = draw_weights(rng)
    groups = rng.integers(30, size=ROW_COUNT) if has_groups else None
    options = {"scores": scores, "data": draw_metadata(rng), "groups": groups}
    original, scaled = (
        collect_frames(mars.compare(y_true, y_pred, sample_weight=x, **options))
        for x in (weights, weights * factor)
    )
    sum_pattern = "count|positives|found|missed|^rows|support"
    for name, frame in scaled.items():
        sums = list(frame if name == "confusion" else frame.filter(regex=sum_pattern))
        rescaled = frame.assign(**{x: frame[x] / factor for x in sums})
        pd.testing.assert_frame_equal(rescaled, original[name], obj=name, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_unit_weights_equal_no_weights(kind):
    _, y_true, y_pred, scores = generate_cohort(kind, 1)
    weighted = mars.compare(y_true, y_pred, scores=scores, sample_weight=np.ones(ROW_COUNT))
    unweighted = mars.compare(y_true, y_pred, scores=scores)
    for name in FRAMES:
        actual, expected = getattr(weighted, name), getattr(unweighted, name)
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, obj=name)


Y_TRUE, Y_PRED = [1, 1, 1, 0], {"a": [1, 0, 1, 1], "b": [1, 1, 0, 0]}


def test_mars_scores_are_ratios_of_weights_and_ids_stay_rows():
    result = mars.compare(Y_TRUE, Y_PRED, sample_weight="w", data={"w": [1, 2.5, 4, 50]})
    assert result.summary["shinethrough"].tolist() == [4 / 7.5, 2.5 / 7.5]
    group = result.group("a")
    assert (group.false_positives, group.shinethrough_ids.tolist()) == (50, [2])
    assert result.rows["weight"].tolist() == [1, 2.5, 4]
    assert result.predictions.test_set.metadata is None
    assert 'weighted by "w"' in repr(result)
    assert json.loads(json.dumps(result.to_dict()))["weights"] == {
        "weight_column": "w",
        "count_column": None,
        "total_weight": 57.5,
    }


def test_weights_are_matched_by_index_and_found_by_their_default_name():
    y_true, weights = pd.Series(Y_TRUE, list("pqrs")), pd.Series([50, 4, 2, 1], list("srqp"))
    for options in {"sample_weight": weights}, {"data": weights.to_frame("sample_weight")}:
        result = mars.compare(y_true, Y_PRED, **options)
        assert result.summary["true_positives"].tolist() == [5, 3]


def test_default_positive_class_is_the_one_with_less_weight():
    y_true = ["fraud", "fraud", "legit"]
    y_pred = {"a": y_true, "b": y_true[::-1]}
    assert mars.compare(y_true, y_pred).positive == "legit"
    assert mars.compare(y_true, y_pred, sample_weight=[1, 1, 50]).positive == "fraud"


def test_top_k_is_a_total_weight():
    scores = {"a": [0.9, 0.8, 0.1, 0.7], "b": [0.1, 0.2, 0.8, 0.9]}
    result = mars.compare(Y_TRUE, scores, sample_weight=[1, 2, 4, 3], budget=0.6)
    assert result.alerts == 6
    assert result.summary["true_positives_equal_alerts"].tolist() == [3, 0]
    assert result.at_equal_alerts().summary["false_positives"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, -2, 1, 1]}, 'sample_weight .* got "-2" at id 1'),
        ({"sample_weight": [1, 1, None, 1]}, "missing value at id 2"),
        ({"sample_weight": [1, 1, 1, np.inf]}, '"inf" at id 3'),
        ({"sample_weight": ["1", "heavy", "1", "1"]}, '"heavy" at id 1'),
        ({"sample_weight": [0, 0, 0, 0]}, "0 in every row"),
        ({"sample_weight": [1, 1]}, "2 rows in sample_weight"),
        ({"sample_weight": [1, 1, 0, 0], "counts": [0, 0, 1, 1]}, "0 in every row"),
        ({"counts": [1, 1.5, 1, 1]}, "counts must be an integer .* at id 1"),
        ({"counts": "n", "data": {"m": [1, 1, 1, 1]}}, "'n' not found"),
    ],
)
def test_invalid_weights_are_rejected(options, message):
    with pytest.raises(MarsError, match=message):
        mars.compare(Y_TRUE, Y_PRED, **options)


def test_large_counts_expand_to_a_sample_that_keeps_the_rare_class_and_all_sums():
    result = mars.compare(Y_TRUE, Y_PRED, counts=[3, 2, 5, 10**12])
    predictions, rows, note = expand_counts(result.predictions, max_rows=50)
    assert np.bincount(rows)[:3].tolist() == [3, 2, 5]
    assert len(rows) <= 51
    assert predictions.class_sizes == pytest.approx({"0": 10**12, "1": 10})
    assert "weighted sample" in note
    assert result.summary["mcc"]["b"] == pytest.approx(0.5**0.5, rel=1e-4)


def test_precision_interval_allows_for_unobserved_heavy_false_positives():
    is_positive = np.arange(200) < 100
    counter = RowCounter(weights=np.where(is_positive, 1.0, 50.0))
    estimate = counter.estimate_proportions(is_positive[None], is_positive, ~is_positive)
    assert estimate.low[0] == pytest.approx(0.025 ** (50 / 100))
