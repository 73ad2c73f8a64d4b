import pandas as pd

from mars_mlflow.runtime.parsing.text_columns import has_match, is_ascii, is_full_match


def test_a_pattern_matches_whole_values_with_every_alternative_and_no_missing_value():
    text = pd.Series(["a", "ab", "cb", "b", None], index=list("vwxyz"))
    assert is_full_match(text, "a|b").to_dict() == {"v": 1, "w": 0, "x": 0, "y": 1, "z": 0}
    assert (~has_match(pd.Index(text), "a")).tolist() == [False, False, True, True, True]


def test_missing_values_and_empty_columns_are_ascii():
    assert [is_ascii(pd.Series(x, dtype="str")) for x in (["a", None], [None], [], ["é"])] == [
        1,
        1,
        1,
        0,
    ]
