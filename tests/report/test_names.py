from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.display_text import measure_width, to_printable, wrap_text


def test_control_characters_are_spelt_out_and_ordinary_text_is_not():
    assert to_printable("a\x1b[31m\n\u202eb") == r"a\x1b[31m\n\u202eb"
    assert to_printable("模型 é می\u200cخواهم") == "模型 é می\u200cخواهم"


def test_wide_characters_take_two_columns_and_combining_ones_none():
    assert [measure_width(text) for text in ("ab", "模型", "e\u0301")] == [2, 4, 1]


def test_long_siblings_keep_the_part_that_differs():
    names = [f"rf(criterion=entropy, max_depth={depth}, n_estimators=500)" for depth in (4, 8)]
    assert list(shorten_names(tuple(names), 24).values()) == [
        "rf(…max_depth=4…",
        "rf(…max_depth=8…",
    ]


def test_a_sweep_over_three_parameters_keeps_all_three():
    grid = product(("gini", "entropy"), (4, 16), (100, 500))
    names = {f"rf(criterion={c}, max_depth={d}, n_estimators={n})": (c, d, n) for c, d, n in grid}
    for name, label in shorten_names(tuple(names)).items():
        assert label == "rf(c={}, md={}, ne={})".format(*names[name])


def test_names_without_settings_lose_their_shared_words():
    names = tuple(f"bert-base-uncased-{data}-finetuned-three-epochs" for data in ("imdb", "sst2"))
    assert list(shorten_names(names).values()) == [
        f"bert-base-…{data}-…three-epochs" for data in ("imdb", "sst2")
    ]


def test_model_uris_keep_their_identifying_words_and_version():
    uri = "models:/fraud-detection-production-{}-transformer-large/{}".format
    expected = "fraud-detection-…{}-…large/{}".format
    for variants in [("emea", 3), ("emea", 4)], [("emea", 3), ("apac", 3)]:
        names = tuple(uri(*variant) for variant in variants)
        for others in (), ("models:/churn/1",):
            labels = shorten_names((*names, *others))
            assert [labels[name] for name in names] == [expected(*x) for x in variants]
    labels = shorten_names((*names, "models:/fraud-rules/1"))
    assert list(labels.values()) == [expected("emea", 3), expected("apac", 3), "fraud-rules/1"]


def test_the_note_on_identical_classifiers_distinguishes_them(flagging):
    names = [f"rf({'class_weight=balanced, ' * 3}max_depth={depth})" for depth in (40, 80)]
    note = flagging(dict.fromkeys(names, (0, 1))).notes[0]
    assert '"rf(…max_depth=40)", "rf(…max_depth=80)"' in note


def test_a_numbered_label_does_not_take_another_classifiers_name():
    labels = shorten_names(("\n", r"\n", r"\n #1"), 20)
    assert len(set(labels.values())) == 3


@given(st.lists(st.text("ab模 (\n\\n", max_size=6), unique=True), st.integers(8, 20))
def test_short_names_fit_and_stay_distinct(middles, width):
    names = tuple(f"{'x' * 12}{middle}{'y' * 12}" for middle in middles)
    labels = shorten_names(names, width).values()
    assert len(set(labels)) == len(middles)
    assert all(measure_width(label) <= width and label.isprintable() for label in labels)


@given(st.text("ab模_ ,", max_size=60), st.integers(2, 20))
def test_wrapping_fits_and_loses_only_spaces(text, width):
    lines = wrap_text(text, width)
    assert all(measure_width(line) <= width for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
