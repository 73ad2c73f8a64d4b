import inspect
import subprocess
import sys

import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow import options
from mars_mlflow.cli.flags import parse_values, to_flag
from mars_mlflow.cli.parser import parse_arguments
from mars_mlflow.option_fields import list_options

GATE = "gate --baseline old --candidate new"
CONCERNS = {
    "score t.csv": [options.ComparisonOptions],
    "shinethrough t.csv": [options.ReadOptions],
    "occlusion t.csv": [options.ReadOptions],
    "import t.csv": [options.ReadOptions, options.MetadataOptions],
    "compare": [options.ComparisonOptions, options.RunOptions, options.ExternalRunOptions],
    "evaluate t.csv": [options.EvaluationOptions],
    GATE: [options.ReadOptions, options.GateOptions, options.InferenceOptions],
    "sample t.csv": [options.ReadOptions, options.SampleOptions, options.InferenceOptions],
    "combine": [options.ReadOptions, options.PlanOptions, options.PlanModelOptions],
}


@pytest.mark.parametrize(("command", "concerns"), CONCERNS.items())
def test_every_command_accepts_every_option_of_its_concerns(command, concerns):
    assert parse_values(parse_arguments(command.split()), *concerns) == {}
    for name, option in list_options(*concerns).items():
        value = {"checkbox": [], "conditions": ["a=1"]}.get(option.kind, ["1"])
        arguments = parse_arguments([*command.split(), to_flag(name), *value])
        assert list(parse_values(arguments, *concerns)) == [name]


def test_project_parameters_become_options():
    arguments = parse_arguments(["compare", "--project", "--all", "true", "--run_id", "a,b"])
    assert parse_values(arguments, options.RunOptions) == {"history": True, "run_ids": ["a", "b"]}


@pytest.mark.parametrize(
    "name", ["compare", "compare_table", "compare_runs", "evaluate", "log_predictions"]
)
def test_public_functions_document_every_keyword(name):
    function = getattr(mars, name)
    parameters = inspect.signature(function).parameters
    assert "label_separator" in parameters
    assert [x for x in parameters if f"\n    {x}: " not in function.__doc__] == []
    with pytest.raises(TypeError, match=rf"{name}\(\) .*'treshold'. Did you mean 'threshold'"):
        function(treshold=0.5)


def test_parsing_imports_no_library():
    code = (
        "import sys; from mars_mlflow.cli.main import parse_arguments;"
        "parse_arguments(['compare']);"
        "sys.exit(bool({'numpy', 'pandas', 'mlflow'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_gate_decides_on_common_rows_and_counts_the_dropped_ones(workspace):
    table = pd.DataFrame({"id": [f"r{x}" for x in range(400)], "true_label": [0, 1] * 200})
    table = table.assign(pred_label=table.true_label)
    table.to_csv("old.csv", index=False)
    table.to_csv("new.csv", index=False)
    words = [*GATE.split(), "old.csv", "new.csv", "--common-rows"]
    assert "Gate passed" in workspace.run(*words)
    table[:390].to_csv("new.csv", index=False)
    assert "10 unshared rows were dropped" in " ".join(workspace.run(*words).split())
    workspace.run(*words[:-1], status=1)
