import numpy as np
import pandas as pd
import pytest

from mars_mlflow.errors import MarsError

PATIENT = np.arange(400) // 4
RNG = np.random.default_rng(0)
# No feature predicts the label, but the height identifies the patient.
VISITS = pd.DataFrame(
    {
        "patient_id": [f"P{n}" for n in PATIENT],
        "height": RNG.normal(170, 9, 100)[PATIENT],
        "x": RNG.normal(size=400),
        "label": RNG.integers(2, size=100)[PATIENT],
    }
)


@pytest.mark.parametrize("kind", ["holdout", "cv"])
def test_rows_that_share_an_identifier_stay_on_one_side(make_problem, fit, compute_accuracy, kind):
    problem = make_problem(VISITS, kind=kind)
    for fold in problem.folds:
        assert not set(PATIENT[fold.train]) & set(PATIENT[fold.test])
    assert compute_accuracy(fit(problem, "dt")) < 0.7
    assert problem.choices[-1].endswith('rows that share "patient_id" stay on one side')


def test_the_validation_split_keeps_shared_ids_together(make_problem):
    (fold,) = make_problem(VISITS).split_for_validation().folds
    assert not set(PATIENT[fold.train]) & set(PATIENT[fold.test])


@pytest.mark.parametrize("kind", ["group", "cv"])
def test_a_patient_seen_at_several_sites_is_not_learned_at_another(make_problem, kind):
    sites = VISITS.assign(site=np.random.default_rng(1).choice([*"abcdefgh"], 400))
    for fold in make_problem(sites, kind=kind, column="site").folds:
        assert not set(PATIENT[fold.train]) & set(PATIENT[fold.test])
    kept = make_problem(sites, kind=kind, column="site", keep_copies=True).folds[0]
    assert len(kept.train) + len(kept.test) == 400


def test_a_column_whose_missingness_leaks_the_target_is_dropped(make_problem):
    flagged = VISITS.assign(label_flag=np.where(VISITS.label, "Y", None))
    assert "label_flag" not in make_problem(flagged).features


def test_a_random_split_reports_shared_ids(make_problem):
    assert 'test rows share "patient_id" with' in make_problem(VISITS, kind="random").choices[-1]


def test_two_identifiers_both_apply_unless_they_connect_most_rows(make_problem):
    (fold,) = make_problem(VISITS.assign(household_id=PATIENT // 2)).folds
    assert not set(PATIENT[fold.train] // 2) & set(PATIENT[fold.test] // 2)
    crossed = VISITS.assign(item_id=RNG.integers(80, size=400))
    with pytest.raises(MarsError, match=r"split=group split\.column"):
        make_problem(crossed)
    assert make_problem(crossed, kind="group", column="patient_id").folds


def test_the_command_takes_drop_keep_encoding_and_sheet(workspace):
    table = VISITS.round(5).rename(columns={"height": "größe (cm)"})
    table.to_csv("data.csv", index=False, encoding="cp850")
    with pd.ExcelWriter("data.xlsx") as writer:
        pd.concat([table, table]).to_excel(writer, sheet_name="all", index=False)
        table.to_excel(writer, sheet_name="2024", index=False)
    arguments = ("train", "classifiers=nb", "compare=false", "drop=größe (cm),x", "keep=patient_id")
    output = workspace.run(*arguments, "dataset=data.csv", "encoding=cp850")
    assert "Dropped: größe (cm), x" in output
    assert "Categories (1): patient_id" in output
    for sheet in ("2024", "1"):
        assert "nb: reused" in workspace.run(*arguments, "dataset=data.xlsx", f"sheet={sheet}")
