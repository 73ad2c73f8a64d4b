"""The column names of other tools. To support another tool, add an entry."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mars_mlflow.data.predictions import ScoreKind
from mars_mlflow.io.formats import column_names
from mars_mlflow.runtime.parsing.values import normalize_column_name

TOOLS: Mapping[str, Mapping[str, str]] = {
    "Weka": {"true": "actual", "predicted": "predicted", "confidence": "prediction"},
    "PyCaret 2": {"predicted": "Label", "confidence": "Score"},
    "PyCaret 3": {"predicted": "prediction_label", "confidence": "prediction_score"},
    "tidymodels": {"id": r"\.row"},
    "caret": {"id": "rowIndex"},
    "KNIME": {"predicted": r"Prediction \((?P<true>.+)\)"},
    "lm-eval": {"id": "doc_id", "predicted": "filtered_resps"},
    "mlflow.models.evaluate": {"predicted": "outputs"},
}
"""For each tool, a pattern per role that the conventional names miss. All must match."""


@dataclass(frozen=True)
class ScoreConvention:
    pattern: str
    """With the class in the group `label`, if it has one. It may follow a classifier's name."""
    kind: ScoreKind | None = None
    is_unambiguous: bool = True
    """If false, the columns match only if they name classes and sum to 1."""


def _build_score_pattern(words: str) -> str:
    return rf"(?:y[ _.])?(?:pred(?:ict|icted|iction)?[ _.])?(?:{words})(?:[ _.](?P<label>.+))?"


SCORES = [
    ScoreConvention(_build_score_pattern("scores?|probability|probabilities|probas?|probs?")),
    ScoreConvention(_build_score_pattern("logits?|log_?prob(?=[ _.])"), "logit"),
    ScoreConvention(_build_score_pattern("decision_function|decision(?=[ _.])"), "decision"),
    ScoreConvention(_build_score_pattern("confidence|conf"), "confidence"),
    ScoreConvention(r"confidence ?\((?P<label>.+)\)"),  # RapidMiner
    ScoreConvention(r"P ?\(.+?=(?P<label>.+)\)"),  # KNIME
    ScoreConvention(r"\.?pred[ _.](?P<label>.+)", is_unambiguous=False),  # tidymodels
    ScoreConvention(r"p_?(?P<label>.+)", is_unambiguous=False),  # H2O
    ScoreConvention(r"\((?P<label>.+)\)", is_unambiguous=False),  # Orange
    ScoreConvention(r"(?P<label>.+)", is_unambiguous=False),  # caret, AutoGluon, Kaggle
]
"""In order of precedence."""

PREDICTION_AFFIX = re.compile(
    r"^(?:y_)?(?:pred(?:s|icted|ictions?)?|oof|probas?|probs?|logits?)[ _.]"
    r"|[ _.](?:pred(?:s|icted|ictions?|_label|_class|_binary)?"
    r"|oof|probas?|probs?|probability|logits?)$",
    re.IGNORECASE,
)
MODEL_NAME = re.compile(
    r"(?<![a-z])(?:lr|rf|dt|nb|knn|sv[mc]|mlp|[cdr]?nn|gbm?|hgb|[lq]da|sgd|glm|[gmb]nb|ada|t5|lstm|llm|clf|vit)(?![a-z])"
    r"|model|classifier|baseline|random|dummy|forest|tree|logistic|logreg|bayes|boost|xgb|lgb"
    r"|net\d*$|bert|gpt|llama|champion|challenger|perfect|oracle"
    r"|neighbou?rs$|linear|ridge|lasso|perceptron|neural|network$|transformer|ensemble|bagging"
    r"|stack(?:ed|ing)|heuristic|majority|automl|tabpfn|claude|gemini|gemma|mistral|qwen",
    re.IGNORECASE,
)
PLACEHOLDER_NAME = re.compile(
    r"[a-z]\d*|alpha|beta|gamma|first|second|third|old|new|ours|mine|current|candidate|weak|strong"
    r"|always|never|rules?|keywords?|human|expert|(?:sys|system|rater|method|algo)[ _.]?(?:\d+|.)",
    re.IGNORECASE,
)
"""Generic classifier names that are not the name of a model."""
FEATURE_NAME = re.compile(
    r"^(?:is|has|was)[A-Z]|(?i:^(?:is|has|was|feat|feature)[ _.]|[ _.]flag$"
    r"|^(?:(?:f|x|feat|feature)\d+|sex|gender|male|female|run|trial)$)"
)
OUTPUT_NAME = re.compile(
    r"score|prob|logit|conf|pred|margin|loss|error|entropy|uncertain|latency|duration|elapsed|time"
    r"|millis|seconds|token|cost|reason|rationale|expla|response|output|answer|generat|completion"
    r"|thought|shap|distance|(?<![a-z])(?:ms|secs?|std|raw|p)(?![a-z])",
    re.IGNORECASE,
)
"""What a classifier writes beside its prediction, as opposed to a feature of the row."""


def is_marked(name: str) -> bool:
    """Return whether `name` explicitly denotes predictions."""
    return (
        bool(PREDICTION_AFFIX.search(name)) or normalize_column_name(name) in column_names.PREDICTED
    )


def is_output_name(name: str) -> bool:
    """Return whether `name` denotes predictions or scores, such as `rf_pred` or `proba_1`."""
    patterns = (x.pattern for x in SCORES if x.is_unambiguous)
    return is_marked(name) or any(re.fullmatch(x, name, re.IGNORECASE) for x in patterns)


def get_stem_key(name: str) -> str:
    """Return the key that `rf`, `RF_pred` and `oof_rf` share."""
    return normalize_column_name(PREDICTION_AFFIX.sub("", name))


def has_other_role(name: str) -> bool:
    """Return whether `name` cannot be a classifier's, such as `true_label_x` from a merge."""
    key = normalize_column_name(name)
    is_auxiliary = key in column_names.AUXILIARY or key.endswith(("correct", "confidence"))
    return (
        is_auxiliary
        or key.startswith(column_names.UNAMBIGUOUS_TRUE)
        or column_names.is_id_name(name)
        or name == column_names.ROW_NAME
    )


def match_tool_columns(names: Collection[str]) -> dict[str, str]:
    """Return the column of each role, according to the first tool whose patterns match."""
    predicted = {name for name in names if normalize_column_name(name) in column_names.PREDICTED}
    for patterns in TOOLS.values():
        found = {
            role: next(filter(None, (re.fullmatch(pattern, name) for name in names)), None)
            for role, pattern in patterns.items()
        }
        roles = {role: match.string for role, match in found.items() if match}
        # Beside a column called `prediction`, `Label` is the truth after all.
        if len(roles) == len(patterns) and (
            "predicted" not in roles or predicted <= {*roles.values()}
        ):
            for match in filter(None, found.values()):
                roles |= {role: x for role, x in match.groupdict().items() if x in names}
            return roles
    return {}
