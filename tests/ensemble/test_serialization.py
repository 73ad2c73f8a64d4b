from dataclasses import fields

from mars_mlflow.runtime.ensemble.pair_rules import MaxRule, PairRule
from mars_mlflow.runtime.ensemble.serialization import STORED_KINDS, parse_ensemble, to_jsonable
from mars_mlflow.runtime.ensemble.stack import Stack


def test_every_rule_and_field_has_a_stored_key():
    assert set(PairRule.__subclasses__()) <= {cls for cls, _ in STORED_KINDS.values()}
    for cls, field_names in STORED_KINDS.values():
        unused = ("steps", "constant_score") if cls is Stack else ()
        assert list(field_names.values()) == [x.name for x in fields(cls) if x.name not in unused]


def test_stored_keys_are_independent_of_class_and_field_names():
    stored = {"kind": "Turns", "handicap": 0.15}
    assert parse_ensemble(stored) == MaxRule(offset=0.15)
    assert to_jsonable(MaxRule(offset=0.15)) == stored
