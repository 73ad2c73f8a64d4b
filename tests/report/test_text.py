import re

import pytest

import mars_mlflow as mars
from mars_mlflow.display_text import measure_width
from mars_mlflow.report.text import format_leaderboard, format_matrices


def split_cells(text):
    return [re.split(r" {2,}", line) for line in text.splitlines()]


def test_shinethrough_matrices_read_alone_then_together(small):
    _, scores, counts = format_matrices(small, "shinethrough").split("\n\n")
    assert split_cells(scores)[:2] == [
        ["Scores", "a", "b", "c"],
        ["a", "-", "0.25 | 0.50", "0.25 | 0.38"],
    ]
    assert split_cells(counts)[1:] == [
        ["a", "-", "2/8 | 4/8", "2/8 | 3/8"],
        ["b", "1/8 | 4/8", "-", "1/8 | 3/8"],
        ["c", "0/8 | 3/8", "0/8 | 3/8", "-"],
    ]


def test_occlusion_matrix_counts_what_only_others_find(small):
    assert split_cells(format_matrices(small, "occlusion"))[-1] == [
        "c",
        "4/8 | 1/8",
        "4/8 | 2/8",
        "-",
    ]


def test_undefined_scores_are_explained(flagging):
    nothing = flagging({"a": [], "b": [15]})
    assert split_cells(format_matrices(nothing, "occlusion"))[-1] == ["b", "0/0 | 0/0", "-"]
    for text in format_matrices(nothing, "occlusion"), format_leaderboard(nothing):
        assert "n/a" in text
        assert "undefined" in text
        assert "nan" not in text


def test_leaderboard_puts_costs_beside_scores(small):
    text = format_leaderboard(small)
    assert split_cells(text)[1:4] == [
        ["a", "0.25 (2)", "0.38 (3)", "5", "1", "0.83"],
        ["b", "0.12 (1)", "0.38 (3)", "5", "3", "0.62"],
        ["c", "0.00 (0)", "0.50 (4)", "4", "0", "1.00"],
    ]
    assert "Missed by all: 2." in text


def test_leaderboard_stays_aligned_and_cannot_inject_terminal_escapes(noisy):
    names = ["模型", "e\u0301", "red\x1b[31m", "two\nlines", "x" * 200 + "1" + "x" * 200, "x" * 401]
    *table, _ = format_leaderboard(noisy(names, scored=False)).split("\n")
    assert all(line.isprintable() for line in table)
    assert len({measure_width(line) for line in table}) == 1
    assert len({row[0] for row in split_cells("\n".join(table[1:]))}) == len(names)


@pytest.mark.parametrize("names", [["a", "b"], ["a" * 32, "b" * 32]], ids=["beside", "below"])
def test_leaderboard_gives_the_metrics_at_top_k_too(noisy, names):
    comparison = noisy(names, budget=30)
    text, equal = format_leaderboard(comparison), comparison.at_equal_alerts().summary
    assert "At its own threshold" in text
    assert "At top k = 30" in text
    assert max(map(len, text.splitlines())) <= 100
    for name, row in equal.iterrows():
        figures = rf"{row.shinethrough:.2f} +\({row.shinethrough_count}\) +{row.true_positives}"
        assert re.search(f"^{name} .* {figures}$", text, re.MULTILINE)


def test_a_count_above_zero_never_reads_as_none():
    comparison = mars.compare([1] * 300, {"a": [1] * 300, "b": [0] + [1] * 299})
    assert split_cells(format_leaderboard(comparison))[1][:2] == ["a", "<0.01 (1)"]
    assert "<0.01 | 1.00" in format_matrices(comparison, "shinethrough")


def test_large_cohorts_are_truncated_with_a_note(noisy):
    crowd = noisy(60)
    assert "Showing 15 of 60 classifiers" in format_leaderboard(crowd)
    assert max(map(len, format_leaderboard(crowd).splitlines())) <= 100
    assert "Showing 40 of 60 classifiers" in format_matrices(crowd, "occlusion").replace("\n", " ")
