"""The default `na_values` of `pandas.read_csv`. A model trained on its output knows `?`."""

PANDAS_NA_VALUES = [
    *("", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "None", "NULL", "null", "<NA>"),
    *("#N/A", "#N/A N/A", "#NA", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
]
