import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

distributions = pytest.importorskip("optuna.distributions")


def parse_range(text):
    from mars_mlflow.sweeps.optuna_sweeper import parse_search_range

    return parse_search_range(OverridesParser.create().parse_override(f"key={text}"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(2,20)", distributions.IntDistribution(2, 19)),
        ("range(10,0,-3)", distributions.IntDistribution(1, 10, step=3)),
        ("range(0,1,0.25)", distributions.FloatDistribution(0, 0.75, step=0.25)),
        ("interval(0,1)", distributions.FloatDistribution(0, 1)),
        ("tag(log,int(interval(1,64)))", distributions.IntDistribution(1, 64, log=True)),
    ],
)
def test_a_range_means_what_it_does_in_a_grid(text, expected):
    assert parse_range(text).distribution == expected


@pytest.mark.parametrize("choices", [["1", "1.0"], ["null", "3"], ["[a,b]", "[c]"], ["'a b'", "c"]])
def test_each_choice_comes_back_as_it_was_typed(choices):
    found = parse_range(",".join(choices))
    assert sorted(map(found.format_value, found.distribution.choices)) == sorted(choices)
