"""The argument parser: the commands and their flags."""

import argparse
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

from mars_mlflow import __version__, options
from mars_mlflow.cli.flags import OPTIONS, add_flags, to_flag
from mars_mlflow.errors import MarsError
from mars_mlflow.option_fields import list_options

_REPEATED_FLAGS = ("--run-id", "--model", "--reference", "--member")
_TRAIN_HELP = """\
usage: mars-mlflow train [-m] [--experiment NAME] [-cd DIR] [--cfg] KEY=VALUE...

Train classifiers on a data set, log them to MLflow and compare them.

  mars-mlflow train dataset=wine.csv classifiers=dt,rf models.rf.max_depth=4
  mars-mlflow train -m dataset=wine.csv 'classifiers=[dt,rf],[dt,svm,nb]' split.seed=0,1,2

keys:
  dataset            the table: CSV, TSV, Parquet, Excel or JSON Lines
  target, positive   the label column, and the positive class
  id_column          the column of row ids
  classifiers        dt lr rf svm nb (the default five), lgbm xgb hgb knn mlp svc cnn, or your own
  subsets            N, or all: sweep over every N of the classifiers
  models.CODE.PARAM  any parameter of a classifier
  split              holdout (default), random, cv, group, time or file
  seed, split.seed   for the models, and for the split
  budget             predicted positives allowed in the verdict: a count or a fraction
  by, show           columns to score by segment; columns whose values may enter the report
  compare            false only trains
  objective          what a job returns to Hydra's Optuna sweeper

options:
  -m, --multirun     sweep over comma-separated values
  --experiment NAME  default: MLFLOW_EXPERIMENT_NAME, else MLflow's default experiment
  -cd, --config-dir  a directory whose models/*.yaml add your own classifiers
  --cfg              print the composed config and stop
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MarsError(f"{message}. See: {self.prog} --help")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _build_parser()
    if not argv or (argv[0] == "train" and {"-h", "--help"} & set(argv)):
        print(_TRAIN_HELP if argv else parser.format_help(), end="")
        parser.exit()
    if argv[0] == "train":  # Its arguments are Hydra overrides, which argparse would misread.
        tokens = [token for token in argv[1:] if token != "--project"]
        return argparse.Namespace(
            handler=("train", "run_train"), words=tokens, project="--project" in argv
        )
    is_project = "--project" in takewhile(lambda token: token != "--", argv)
    return parser.parse_args(_convert_project_arguments(argv) if is_project else argv)


def _convert_project_arguments(argv: Sequence[str]) -> list[str]:
    """Convert `mlflow run` arguments, such as `--run_id X` and `--all true`, to flags."""
    tokens = list(argv[:2])
    boolean_flags = [to_flag(name) for name, option in OPTIONS.items() if option.kind == "checkbox"]
    for key, value in zip(argv[2::2], argv[3::2], strict=False):
        option = key.replace("_", "-")
        if option in boolean_flags:
            tokens += [option] if value.lower() == "true" else []
        elif option in ("--dataset", "--data", "--extend") and _is_non_table_directory(Path(value)):
            continue  # The default of a `path` parameter that was left out.
        elif option == "--dataset":
            tokens.insert(2, value)
        else:  # A key can be given only once, so several run ids or models share one value.
            option = "--model" if option == "--models" else option
            values = value.split(",") if option in _REPEATED_FLAGS else [value]
            tokens += [f"{option}={one}" for one in values]
    return tokens


def _is_non_table_directory(path: Path) -> bool:
    has_parts = any(any(path.glob(x)) for x in ("_SUCCESS", "part[-.]0*", "*=*/", "data_0.*"))
    return path.is_dir() and path.suffix not in (".parquet", ".pq") and not has_parts


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mars-mlflow", description="Does a classifier find what the others miss?")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, module: str, function: str, help: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        subparser.set_defaults(handler=(module, function), command=name)
        return subparser

    add_command("train", "train", "run_train", "train classifiers, log them and compare them")

    compare = add_command(
        "compare", "runs", "run_compare", "compare the runs in the tracking store"
    )
    _add_option(compare, "--experiment", "NAME", "may be repeated", action="append", default=[])
    _add_option(
        compare, "--export", "FILE", "write the predictions as long CSV or Parquet", type=Path
    )
    add_flags(compare, options.RunOptions, options.ExternalRunOptions, options.ComparisonOptions)

    evaluate = add_command(
        "evaluate", "evaluate", "run_evaluate", "compare MLflow models on a labelled table"
    )
    _add_option(evaluate, "dataset", "TABLE", "the models' features, and the true labels")
    uris = "models:/NAME@ALIAS, models:/NAME/3, runs:/ID/model or a path; may be repeated"
    _add_option(evaluate, "--model", "[NAME=]URI", uris, action="append", default=[])
    _add_option(evaluate, "--experiment", "NAME", "where to log; default: that of --from")
    add_flags(evaluate, options.EvaluationOptions)

    gate = add_command(
        "gate", "gate", "run_gate", "fail a candidate that loses the baseline's true positives"
    )
    _add_option(gate, "files", "FILE", "predictions; or, for models, a labelled table", nargs="*")
    _add_option(gate, "--baseline", "NAME_OR_URI", "the current classifier or model", required=True)
    _add_option(gate, "--candidate", "NAME_OR_URI", "its replacement", required=True)
    _add_option(gate, "--promote", "ALIAS", "on a pass, move this alias to the candidate's version")
    _add_option(gate, "--out", "DIR", "default: mars-gate", type=Path)
    option_types = options.ComparisonOptions, options.InferenceOptions, options.GateOptions
    add_flags(gate, *option_types, exclude=("show", "reference"))
    reference_help = OPTIONS["reference"].format_help()
    _add_option(gate, "--reference", "NAME_OR_URI", reference_help, nargs="+", action="extend")

    combine = add_command(
        "combine", "combine", "run_combine", "fit the best ensemble and log it as one model"
    )
    _add_option(combine, "names", "NAME", "the classifiers to choose from; default: all", nargs="*")
    _add_option(combine, "--files", "FILE", "predictions, instead of runs", nargs="+", default=[])
    _add_option(combine, "--out", "DIR", "for plan.json; default: mars-plan", type=Path)
    # `mlflow run` has no positional arguments.
    _add_option(combine, "--names", "A,B", argparse.SUPPRESS, dest="joined_names")
    add_flags(combine, options.StoreOptions, options.PlanOptions, options.RunOptions)
    excluded = ("by", "show", *list_options(options.PlanOptions))
    add_flags(combine, options.ComparisonOptions, options.PlanModelOptions, exclude=excluded)
    for subparser in (gate, combine):
        _add_option(subparser, "--experiment", "NAME", "where the runs are, and where to log")

    sample = add_command(
        "sample", "sample", "run_sample", "select the rows of unlabeled predictions to label"
    )
    _add_option(sample, "files", "FILE", "predictions; or, for models, their features", nargs="+")
    _add_option(sample, "--model", "[NAME=]URI", uris, action="append", default=[])
    _add_option(sample, "--out", "FILE", "default: to_label.csv, or the one to extend", type=Path)
    add_flags(sample, options.SampleOptions, options.ReadOptions, options.MetadataOptions)
    add_flags(sample, options.InferenceOptions)
    sample.add_argument("--working-directory", type=Path, help=argparse.SUPPRESS)
    sample.set_defaults(experiment=None)
    for entry_point in (compare, evaluate, gate, combine, sample):
        entry_point.add_argument("--project", action="store_true", help=argparse.SUPPRESS)

    score = add_command("score", "score", "run_score", "compare predictions in files")
    _add_file_options(score, options.ComparisonOptions)
    _add_output_options(score, "mars-results")
    _add_option(score, "--experiment", "NAME", "also log the report and metrics to MLflow")
    for name in ("shinethrough", "occlusion"):
        single_score = add_command(
            name, "score", "run_single_score", f"print the {name} matrices and draw the chart"
        )
        _add_file_options(single_score, options.ReadOptions)
        _add_output_options(single_score, ".")

    importing = add_command("import", "runs", "run_import", "log predictions in files as runs")
    _add_file_options(importing, options.ReadOptions)
    add_flags(importing, options.MetadataOptions)
    _add_option(importing, "--experiment", "NAME", "created if it does not exist")

    ui = add_command("ui", "servers", "run_ui", "open the MLflow UI on the MARS columns")
    _add_option(ui, "--experiment", "NAME", "default: the one compared last")
    _add_option(ui, "--port", "PORT", "default: 5000, or any free port", type=int)

    web = add_command("web", "servers", "run_web", "start the upload page")
    _add_option(
        web, "--host", "ADDRESS", "default: 127.0.0.1, this machine only", default="127.0.0.1"
    )
    _add_option(web, "--port", "PORT", "default: 8501", type=int, default=8501)
    _add_option(
        web, "--ui-port", "PORT", "of the MLflow UI; default: 5000, or any free one", type=int
    )
    _add_option(
        web, "--job-memory", "GB", "a job's limit; default: a third of the memory", type=float
    )
    return parser


def _add_file_options(
    parser: argparse.ArgumentParser, option_type: type[options.ReadOptions]
) -> None:
    _add_option(parser, "files", "FILE", "a long or wide table, or one per classifier", nargs="+")
    add_flags(parser, option_type)


def _add_output_options(parser: argparse.ArgumentParser, default: str) -> None:
    _add_option(parser, "--out", "DIR", f"default: {default}", type=Path, default=Path(default))
    parser.add_argument("--no-png", action="store_true", help="skip the PNG images, which are slow")


def _add_option(
    parser: argparse.ArgumentParser, name: str, metavar: str, help: str, **settings: Any
) -> None:
    parser.add_argument(name, metavar=metavar, help=help, **settings)
