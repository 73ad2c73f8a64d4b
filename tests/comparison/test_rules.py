import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from threadpoolctl import threadpool_info, threadpool_limits

import mars_mlflow as mars
from benchmarks.rule_simulation import generate_patient_visits
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.subgroup_discovery import LogLikelihoodRatio

COLUMNS = ["rule", "columns", "rows", "hits", "rate_inside", "rate_outside"]


def make_metadata(rng, rows=1000):
    numbers = {name: rng.normal(50, 10, rows) for name in ("age", "height", "weight")}
    return pd.DataFrame(numbers | {"region": rng.choice(["n", "e", "s", "w"], rows)})


def compare_cohort(data, only_a, missed=False):
    """All rows are positives. `a` alone finds `only_a`, and no classifier finds `missed`."""
    y = np.ones(len(data), int)
    missed = np.broadcast_to(missed, len(y))
    return mars.compare(y, {"a": ~missed, "b": ~(np.asarray(only_a) | missed)}, data=data)


def evaluate_rule(data, rule):
    claims = (claim.split(" ", 2) for claim in rule.split(" and "))
    return data.eval(" and ".join(f"{x} == '{z}'" if y == "=" else x + y + z for x, y, z in claims))


def test_a_planted_rule_is_found_and_its_figures_can_be_counted_by_hand():
    rng = np.random.default_rng(0)
    data = make_metadata(rng)
    inside = (data["age"] > 52.5) & (data["region"] == "n")
    is_hit = rng.random(1000) < np.where(inside, 0.6, 0.2)
    best = next(compare_cohort(data, is_hit).explain("a").itertuples())
    rows = evaluate_rule(data, best.rule)
    assert best.columns == ("age", "region")
    assert (rows & inside).sum() > 0.8 * (rows | inside).sum()
    assert (best.rows, best.hits) == (rows.sum(), is_hit[rows].sum())
    assert [best.rate_inside, best.rate_outside] == [is_hit[rows].mean(), is_hit[~rows].mean()]


def test_noise_seldom_gives_a_rule_even_with_ids_and_many_categories():
    rng = np.random.default_rng(1)
    data = make_metadata(rng, 300).assign(
        ticket=range(300), town=rng.integers(25, size=300).astype(str)
    )
    data["town"] = "t" + data["town"]
    frames = [compare_cohort(data, rng.random(300) < 0.2).explain("a") for _ in range(40)]
    assert sum(not frame.empty for frame in frames) <= 4
    assert all(list(frame) == COLUMNS for frame in frames)


def test_permutations_pass_a_rule_that_the_bound_alone_would_not(monkeypatch):
    data = make_metadata(np.random.default_rng(2), 400)
    rank = data.groupby(data["region"] == "n").cumcount()
    result = compare_cohort(data, np.where(data["region"] == "n", rank % 4 == 0, rank % 9 == 0))
    assert result.explain("a")["rule"].str.contains("region = n").tolist() == [True]
    monkeypatch.setattr("mars_mlflow.metrics.subgroup_discovery._MAX_PERMUTATION_FLOPS", 0)
    assert result.explain("a").empty


def test_copies_of_a_row_are_one_piece_of_evidence():
    rng = np.random.default_rng(3)
    data, is_hit = make_metadata(rng, 100), rng.random(100) < 0.2
    copies = data.loc[data.index.repeat(8)].reset_index(drop=True)
    assert compare_cohort(copies, is_hit.repeat(8)).explain("a").empty


def test_an_id_column_is_no_reason_in_a_sorted_table():
    data = pd.DataFrame({"customer_id": range(400), "batch": ["old"] * 300 + ["new"] * 100})
    assert compare_cohort(data, data["customer_id"] >= 320).explain("a")["rule"].tolist() == [
        "batch = new"
    ]


def test_separate_causes_get_a_rule_each_and_the_report_has_them_all():
    rng = np.random.default_rng(4)
    data = make_metadata(rng)
    data.loc[data.index % 20 == 0, "height"] = np.nan
    missed = (data["weight"] < 40) & (data["region"] != "n") & data["height"].notna()
    result = compare_cohort(data, (data["region"] == "n") | data["height"].isna(), missed)
    assert result.explain("a")["rule"].tolist() == ["region = n", "height is missing"]
    assert "weight" in result.explain()["columns"][0]
    assert result.explain("b").empty
    north = next(rule for rule in result.reasons if rule.members == ("a",))
    assert north.positions.tolist() == np.flatnonzero(data["region"] == "n").tolist()
    assert north.sentence.startswith(f"Where region = n, only a finds {north.rows} of {north.rows}")
    assert result.reasons[0].members == ()


def test_a_cut_between_the_deciles_is_found_and_leaves_no_second_rule():
    data = pd.DataFrame({"months": np.arange(2000) % 100, "sex": ["F"] * 1000 + ["M"] * 1000})
    result = compare_cohort(data, (data["months"] < 14) & (data["sex"] == "F"))
    assert result.explain("a")["rule"].tolist() == ["months < 14 and sex = F"]


def test_a_rule_covers_ten_rows_or_more():
    data = pd.DataFrame({"town": ["tiny"] * 9 + ["big"] * 100 + ["bigger"] * 200})
    rules = compare_cohort(data, data["town"] == "tiny").explain("a")
    assert not rules["rule"].str.contains("tiny").any()
    assert (rules["rows"] >= 10).all()


def test_only_positives_count():
    y = np.arange(400) % 2
    data = {"odd": y, "late": np.arange(400) >= 300}
    result = mars.compare(y, {"a": y, "b": y * ~data["late"]}, data=data)
    assert result.explain("a").iloc[0].tolist() == ["late = True", ("late",), 50, 50, 1, 0]


@pytest.mark.parametrize(("rows", "columns"), [(30_000, 4), (500, 60)])
def test_long_and_wide_tables_are_searched_too(rows, columns):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.random((rows, columns))).add_prefix("x")
    is_hit = (data["x1"] >= 0.5) & (data["x3"] < 0.3)
    best = compare_cohort(data, is_hit).explain("a").iloc[0]
    assert (best["rule"], best["rows"]) == ("x1 >= 0.5 and x3 < 0.3", is_hit.sum())


def test_the_evidence_is_half_the_g_statistic_and_can_be_inverted():
    evidence = LogLikelihoodRatio(np.arange(200) < 40)
    g = chi2_contingency([[20, 30], [20, 130]], correction=False, lambda_="log-likelihood")[0]
    assert evidence(np.array([50, 50]), np.array([20, 5])) == pytest.approx([g / 2, 0])
    expected = g / 2 - 1e-6, g / 2 + 1e-6, 1e9
    assert [evidence.find_min_hits(np.array([50]), x)[0] for x in expected] == [20, 21, 41]


def test_without_metadata_there_are_no_reasons_and_explain_explains_how_to_add_it():
    result = mars.compare([1, 0], {"a": [1, 0], "b": [0, 0]})
    assert result.reasons == ()
    with pytest.raises(MarsError, match="data=TABLE"):
        result.explain("a")


def make_visits(rng, count=100, each=10):
    """Each patient's visits in any order, and whether the patient is hard for no known reason."""
    who = rng.permutation(count * each) % count
    data = make_metadata(rng, count).round(1).iloc[who].reset_index(drop=True)
    data["pulse"] = rng.normal(70, 9, len(who))
    is_hard = (rng.random(count) < 0.2)[who]
    return data, who, rng.random(len(who)) < np.where(is_hard, 0.9, 0.1)


@pytest.mark.parametrize("count", [3, 10, 25, 100])
def test_noise_that_a_patients_rows_share_seldom_gives_a_rule(count):
    rng = np.random.default_rng(6)
    tables = (generate_patient_visits(rng, count) for _ in range(10))
    assert (
        sum(not compare_cohort(x, rng.random(len(x)) < p).explain("a").empty for x, p in tables)
        <= 1
    )


def test_few_groups_give_no_rule_on_what_they_share_and_a_note_explains_why():
    data, who, _ = make_visits(np.random.default_rng(6), 6, 100)
    result = compare_cohort(data, who < 2)
    assert result.explain("a").empty
    assert any("only 6 groups" in note and '"height"' in note for note in result.notes)
    in_each = compare_cohort(data, (who < 2) | (data["pulse"] >= 80))
    assert in_each.explain("a")["rule"].tolist() == ["pulse >= 80"]


def test_a_category_that_is_also_given_as_codes_is_not_taken_for_groups():
    region = make_metadata(np.random.default_rng(6))["region"]
    data = pd.get_dummies(region).assign(region=region, code=region.map(ord))
    result = compare_cohort(data, region == "n")
    assert result.explain("a")["rate_inside"].tolist() == [1]
    assert not any("groups" in note for note in result.notes)


@pytest.mark.parametrize("column", ["age", "pulse"])
def test_a_true_rule_is_found_among_rows_in_groups(column):
    data, _, is_hit = make_visits(np.random.default_rng(7), count=200)
    result = compare_cohort(data, is_hit | (data[column] > data[column].quantile(0.7)))
    assert result.explain("a")["columns"].tolist() == [(column,)]


def test_a_curve_in_a_column_of_repeated_values_is_not_taken_for_groups():
    rng = np.random.default_rng(8)
    age = rng.integers(20, 60, 20_000)
    rules = compare_cohort(pd.DataFrame({"age": age}), rng.random(20_000) < ((age - 40) / 22) ** 2)
    assert len(rules.explain("a")) == 3


def test_the_classifiers_own_columns_in_the_metadata_are_no_reason():
    a, b = np.random.default_rng(9).random((2, 400))
    y, data = np.arange(400) % 4 > 0, {"pred_a": (a >= 0.5).astype(int), "b_score": b}
    assert mars.compare(y.astype(int), {"a": a, "b": b}, data=data).explain("a").empty


def test_threads_give_the_same_report_rules_and_restore_the_blas_limit(monkeypatch):
    rng = np.random.default_rng(4)
    data = make_metadata(rng, 6000)
    only_a = rng.random(6000) < np.where(data["region"] == "n", 0.4, 0.1)
    missed = ~only_a & (rng.random(6000) < np.where(data["age"] > 60, 0.4, 0.1))
    with threadpool_limits(2, "blas"):
        limits = threadpool_info()
        threaded = compare_cohort(data, only_a, missed).reasons
        assert all(library in threadpool_info() for library in limits)
    monkeypatch.setattr("mars_mlflow.threads._MIN_ROWS", np.inf)
    serial = compare_cohort(data, only_a, missed).reasons
    assert {rule.members for rule in threaded} == {(), ("a",)}
    assert [rule.sentence for rule in threaded] == [rule.sentence for rule in serial]
