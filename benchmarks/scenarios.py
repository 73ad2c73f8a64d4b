"""Synthetic cohorts in which it is known whether a second classifier gives a gain.

10% of the rows are positive. Two classifiers score standard normal noise plus a signal that depends
on the scenario. Further ones copy those two, with added noise of standard deviation 0.1 to 1.
The scenarios whose names start with "voting" have four balanced classes instead.
"""

import numpy as np
from scipy.special import softmax

import mars_mlflow as mars

Scores = dict[str, np.ndarray]

WITHOUT_GAIN = ("copies", "noise", "equals", "catching up", "tied copies", "tied equals")
WITH_GAIN = ("specialists", "narrow", "weaker", "veto")
_CLASS_COUNT = 4


def draw_cohort(
    scenario: str, rng: np.random.Generator, row_count: int, classifier_count: int
) -> tuple[np.ndarray, Scores]:
    """Return the true labels and each classifier's scores."""
    if scenario.startswith("voting "):
        y_true = rng.integers(_CLASS_COUNT, size=row_count)
        scores = list(softmax(_draw_logits(scenario, rng, y_true, classifier_count), axis=-1))
    else:
        y_true, latent = rng.random(row_count) < 0.1, rng.random(row_count)
        scores = _draw_scores(scenario, rng, y_true, latent, classifier_count)
    if scenario.startswith("tied "):
        scores = [score.round() for score in scores]
    return y_true, {f"m{number}": score for number, score in enumerate(scores)}


def draw_grouped_cohort(
    scenario: str, rng: np.random.Generator, row_count: int, classifier_count: int, group_size: int
) -> tuple[np.ndarray, Scores, dict[str, np.ndarray]]:
    """Also return metadata, in which each patient has `group_size` nearly equal rows."""
    y_true, scores = draw_cohort(scenario, rng, row_count // group_size, classifier_count)
    patient = np.arange(row_count) // group_size
    jitter = rng.normal(0, 0.3, row_count)  # Shared by all, or averaging it out would be a gain.
    return (
        y_true[patient],
        {n: x[patient] + jitter for n, x in scores.items()},
        {"patient": patient},
    )


def draw_weighted_cohort(
    scenario: str, rng: np.random.Generator, row_count: int, classifier_count: int, design: str
) -> tuple[np.ndarray, Scores, np.ndarray]:
    """Also return sample weights, under which the rows estimate those of `draw_cohort`.

    `design` is "lognormal", or "downsampled N": class 0 is sampled at 1 / N of the others' rate.
    """
    if design == "lognormal":
        y_true, scores = draw_cohort(scenario, rng, row_count, classifier_count)
        return y_true, scores, rng.lognormal(0, 1.2, row_count)
    factor = int(design.removeprefix("downsampled "))
    y_true, scores = draw_cohort(scenario, rng, min(factor, 9) * row_count, classifier_count)
    weights = np.where(y_true, 1.0, factor)
    rows = np.flatnonzero(rng.random(len(y_true)) * weights < 1)[:row_count]
    return y_true[rows], {name: x[rows] for name, x in scores.items()}, weights[rows]


def compare_scores(y_true: np.ndarray, scores: Scores, **options: object) -> mars.Comparison:
    if y_true.dtype != bool:
        labels = {name: score.argmax(axis=1) for name, score in scores.items()}
        return mars.compare(y_true, labels, scores=scores, **options)
    y_pred = {name: score > np.median(score) for name, score in scores.items()}
    scores_by_class = {name: {True: score} for name, score in scores.items()}
    return mars.compare(y_true, y_pred, scores=scores_by_class, positive=True, **options)


def _draw_logits(
    scenario: str, rng: np.random.Generator, y_true: np.ndarray, classifier_count: int
) -> np.ndarray:
    """Return shape (classifiers, rows, classes)."""
    one_hot = np.eye(_CLASS_COUNT)[y_true]
    noise = rng.normal(size=(classifier_count, *one_hot.shape))
    if scenario == "voting equals":  # All are correct on one half, and random on the rest.
        return noise + 12 * one_hot * (rng.random((len(one_hot), 1)) < 0.5)
    if scenario == "voting copies":
        deviations = np.r_[0, np.linspace(0.1, 1, classifier_count - 1)]
        return 1.5 * one_hot + noise[0] + deviations[:, None, None] * noise
    assert scenario == "voting apart"  # Each has its own noise.
    return 1.5 * one_hot + noise


def _draw_scores(
    scenario: str,
    rng: np.random.Generator,
    y_true: np.ndarray,
    latent: np.ndarray,
    classifier_count: int,
) -> list[np.ndarray]:
    noise = rng.normal(size=(classifier_count, len(y_true)))
    if scenario.endswith("equals"):
        # All rank the same fifth of the rows highest, and each orders it at random. Every
        # single and every rule is then exactly as good as any other: the hardest case for a test.
        is_high_risk = latent < np.where(y_true, 0.9, 0.12)
        return list(noise + 12 * is_high_risk)
    if scenario == "catching up":
        # The first also separates a few positives. The second separates only those, so any other
        # classifier combined with it equals the first.
        is_high_risk, is_certain = latent < np.where(y_true, 0.9, 0.12), y_true & (latent > 0.92)
        return [
            noise[0] + 12 * is_high_risk + 24 * is_certain,
            noise[1] + 24 * is_certain,
            *noise[2:] + 12 * is_high_risk,
        ]
    is_hard_negative = ~y_true & (latent < 0.1)
    first, second = {
        "copies": (2 * y_true, 0),
        "tied copies": (2 * y_true, 0),
        "noise": (2 * y_true, 0),
        "specialists": (2.5 * (y_true & (latent < 0.5)), 2.5 * (y_true & (latent >= 0.5))),
        "narrow": (4 * (y_true & (latent < 0.75)), 5 * (y_true & (latent >= 0.75))),
        "weaker": (2 * y_true, 1.45 * y_true),
        "veto": (3 * (y_true | is_hard_negative), -3 * is_hard_negative),
    }[scenario]
    if scenario == "noise":
        return [first + noise[0], *noise[1:]]
    originals = [first + noise[0], second + noise[1]]
    if scenario.endswith("copies"):
        # Rounded before it is copied, or the copies would hold more information than the original.
        originals = [originals[0].round() if scenario == "tied copies" else originals[0]]
    deviations = np.linspace(0.1, 1, classifier_count - len(originals))
    return originals + [
        originals[copy % len(originals)] + deviation * noise[len(originals) + copy]
        for copy, deviation in enumerate(deviations)
    ]
