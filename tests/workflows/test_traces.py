import mlflow
import pytest
from mlflow.genai.scorers import scorer

import mars_mlflow as mars
from mars_mlflow.errors import MarsError

MAILS = {
    "win cash": "spam",
    "cash prize": "spam",
    "free pills": "spam",
    "free for lunch?": "ham",
    "minutes": "ham",
}


@scorer
def is_right(outputs, expectations):
    return outputs == expectations["expected_response"]


def classify_by_cash(text):
    return "spam" if "cash" in text else "ham"


def classify_by_free(text):
    label = "unsure" if "?" in text else "spam" if "free" in text else "ham"
    return {"label": label, "why": "a word"}


def classify_as_chat(text):
    if text == "minutes":
        raise TimeoutError
    return {"choices": [{"message": {"role": "assistant", "content": classify_by_cash(text)}}]}


def evaluate_function(name, function, mails):
    data = [{"inputs": {"text": x}, "expectations": {"expected_response": MAILS[x]}} for x in mails]
    with mlflow.start_run(run_name=name) as run:
        mlflow.genai.evaluate(data=data, predict_fn=function, scorers=[is_right])
    return run.info.run_id


# MLflow's own tracing warns of its dependencies' deprecations.
@pytest.mark.filterwarnings("ignore:::mlflow")
def test_evaluations_are_joined_by_their_inputs(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
    # MLflow tags a scorer's trace without waiting for its asynchronous export.
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    with monkeypatch.context() as patch:  # Adds a trace for each call of the scorer.
        patch.setenv("MLFLOW_GENAI_EVAL_ENABLE_SCORER_TRACING", "true")
        ids = [evaluate_function("cash", classify_by_cash, MAILS)]
    assert len(mlflow.search_traces(run_id=ids[0])) == 2 * len(MAILS)
    ids.append(evaluate_function("free", classify_by_free, reversed(MAILS)))

    assert "Coverage" in workspace.run("compare", "--abstain", "unsure", "--positive", "spam")
    assert workspace.read_counts() == {"cash": (2, 1), "free": (1, 2)}
    assert (
        "pills" not in workspace.read_predictions(workspace.search_runs("classifier")[0]).to_csv()
    )

    (result,) = mars.compare_runs(run_ids=ids, positive="spam", log=False)
    exclusive_rows = result.examples(result.group("free").shinethrough_ids)
    assert exclusive_rows["text"].tolist() == ["free pills"]

    evaluate_function("chatty", classify_as_chat, ["win cash", *MAILS])
    with pytest.raises(MarsError, match='"chatty" has 1 rows that most classifiers lack'):
        mars.compare_runs(abstain="", log=False)
    (result,) = mars.compare_runs(abstain="", common_rows=True, positive="spam", log=False)
    assert result.summary.loc["chatty", ["true_positives", "coverage"]].tolist() == [2, 0.8]
