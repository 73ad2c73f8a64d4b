import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.comparison.reasons.bin_edges import find_bin_edges
from mars_mlflow.comparison.reasons.segments import build_segments
from mars_mlflow.errors import MarsError


def get_segment_sizes(values, requested_column="c"):
    y = np.arange(len(values)) % 2
    result = mars.compare(y, {"a": y, "b": 1 - y}, data={"c": values})
    return {
        segment.name: len(segment.rows)
        for segment in build_segments(result.predictions, requested_column)
    }


def test_rare_values_are_pooled_and_missing_values_are_a_segment():
    values = ["F"] * 30 + ["M"] * 20 + [None] * 10 + ["rare"] * 9 + ["rarer"] * 2
    assert get_segment_sizes(values) == {"c=F": 30, "c=M": 20, "c=(missing)": 10, "c=(other)": 11}


def test_a_region_called_na_is_not_missing():
    assert get_segment_sizes(["NA", "EU", ""] * 10) == {"c=EU": 10, "c=NA": 10, "c=(missing)": 10}


def test_no_segment_has_fewer_than_ten_rows():
    assert get_segment_sizes(["F"] * 30 + ["rare"] * 8 + [None]) == {"c=F": 30}


def test_numbers_are_cut_near_their_quartiles():
    names = ["c<250", "c=[250, 500)", "c=[500, 750)", "c>=750"]
    assert get_segment_sizes(np.arange(1000) + 0.37) == dict.fromkeys(names, 250)


@pytest.mark.parametrize(
    ("day_count", "expected"),
    [
        (14, {"c=2020-01-06": 20, "c=2020-01-07": 20}),
        (84, {"c=2020-W02": 140, "c=2020-W03": 140}),
        (400, {"c=2020-01": 520, "c=2020-02": 580}),
        (2000, {"c=2020": 7220, "c=2021": 7300}),
    ],
)
def test_dates_are_cut_at_calendar_boundaries(day_count, expected):
    sizes = get_segment_sizes(pd.date_range("2020-01-06", periods=day_count).repeat(20))
    assert dict(list(sizes.items())[:2]) == expected
    assert sum(sizes.values()) == 20 * day_count


def test_decades_of_dates_are_cut_between_years():
    sizes = get_segment_sizes(pd.date_range("1940-01-01", "2019-12-31", freq="MS"))
    assert list(sizes) == ["c<1960", "c=[1960, 1980)", "c=[1980, 2000)", "c>=2000"]


@pytest.mark.parametrize(
    ("name", "segment_count"),
    [("week", 12), ("OrderMonth", 12), ("week_of_year", 12), ("hours-per-week", 4), ("age", 4)],
)
def test_period_numbers_are_segments_and_quantities_are_binned(name, segment_count):
    y, data = np.arange(600) % 2, {name: np.arange(600) // 50 + 1}
    result = mars.compare(y, {"a": y, "b": 1 - y}, data=data)
    assert result.by(name)["segment"].nunique() == segment_count


def test_a_few_numbers_are_categories_and_a_common_value_is_cut_off():
    assert get_segment_sizes([3.0, 1.0] * 20) == {"c=1": 20, "c=3": 20}
    assert get_segment_sizes(np.float32([0.1, 0.2] * 20)) == {"c=0.1": 20, "c=0.2": 20}
    assert get_segment_sizes([0] * 170 + list(range(114, 144))) == {"c<100": 170, "c>=100": 30}


@pytest.mark.parametrize("scale", [1e-9, 0.01, 1, 1e12])
def test_a_cut_is_never_the_value_of_a_few_rows(scale):
    values = pd.Series(np.random.default_rng(0).integers(-150, 150, 600) * scale)
    cuts = find_bin_edges(values, 10)
    assert len(cuts) == 9
    assert all(float(cut.text) == cut.value for cut in cuts)
    assert not any(0 < (values == cut.value).sum() < 10 for cut in cuts)


def test_unknown_columns_and_missing_metadata_name_the_fix():
    assert get_segment_sizes(["F"] * 10, " C") == {"c=F": 10}
    with pytest.raises(MarsError, match=r'no column "d"\. Choose from "c"'):
        get_segment_sizes(["F"] * 10, "c,d")
    with pytest.raises(MarsError, match="data=TABLE"):
        mars.compare([0, 1], {"a": [0, 1], "b": [1, 1]}, by="c")


@pytest.mark.parametrize("classes", [2, 3])
def test_a_segment_s_scores_are_those_of_a_comparison_on_its_rows(classes):
    rng = np.random.default_rng(0)
    y, *answers = rng.integers(classes, size=(4, 300))
    data = pd.DataFrame({"region": rng.choice(["n", "s"], 300), "age": rng.normal(40, 9, 300)})
    result = mars.compare(y, dict(zip("abc", answers, strict=True)), data=data, by="region")
    table = result.by("region,age")
    assert table.groupby(["column", "classifier"])["rows"].sum().eq(300).all()
    pd.testing.assert_frame_equal(result.by(), table[:6])

    south = table[table["segment"] == "region=s"].set_index("classifier")
    rows = (data["region"] == "s").to_numpy()
    part = mars.compare(
        y[rows], {n: x[rows] for n, x in zip("abc", answers, strict=True)}, positive=result.positive
    )
    shared = south.columns.intersection(part.summary.columns)
    assert len(shared) == 9
    pd.testing.assert_frame_equal(south[shared], part.summary[shared])
    assert set(south["missed_by_all"]) == {part.missed_by_all}
