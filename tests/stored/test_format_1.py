"""What 0.1.0 stored must open, whole, in every later release. Never edit these values."""

import mars_mlflow as mars


def test_trained_runs_give_the_comparison_that_was_stored(format_1_workspace):
    (stored,) = format_1_workspace.search_runs("comparison", "trained")
    assert format_1_workspace.read_counts(stored) == {"dt": (0, 2), "lr": (2, 0)}
    format_1_workspace.run("compare", "--experiment", "trained")
    assert format_1_workspace.read_counts() == format_1_workspace.read_counts(stored)
    assert format_1_workspace.read_cohort() == format_1_workspace.read_cohort(stored)


def test_imported_and_logged_runs_are_one_cohort(format_1_workspace):
    (result,) = mars.compare_runs("brought")
    exclusive_ids = {name: result.group(name).shinethrough_ids.tolist() for name in result.names}
    assert exclusive_ids == {"camera": [1], "ear": [3], "hammer": [4]}
    assert result.summary.loc["camera", "roc_auc"] == 0.75


def test_the_same_file_is_not_imported_again(format_1_workspace):
    assert (
        format_1_workspace.run("import", "checks.csv", "--experiment", "brought").count(
            "already there"
        )
        == 2
    )
