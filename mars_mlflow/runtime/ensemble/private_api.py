"""The part of MLflow's scoring server that a plan needs and that has no public option."""

from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd


def preserve_na_words_in_csv(na_words: Mapping[Any, Sequence[str]]) -> None:
    """Keep categories such as `NA` and `None` in CSV requests, which pandas parses as missing.

    `na_words` has a key for each input, and applies only to a signature with exactly those inputs.
    """
    from mlflow.pyfunc import scoring_server

    parse = scoring_server.parse_csv_input

    def parse_csv_input(csv_input: Any, schema: Any = None) -> pd.DataFrame:
        if schema is None or set(schema.input_names()) != set(na_words):
            return parse(csv_input, schema)
        text = (
            csv_input.read() if hasattr(csv_input, "read") else Path(csv_input).read_text("utf-8")
        )
        rows = parse(StringIO(text), schema)
        for name, raw in pd.read_csv(StringIO(text), dtype=str, keep_default_na=False).items():
            if words := na_words.get(name):
                rows[name] = rows[name].astype(object).mask(raw.isin(words), raw)
        return rows

    scoring_server.parse_csv_input = parse_csv_input
