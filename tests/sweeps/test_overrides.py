import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from mars_mlflow.sweeps.composition import open_composer
from mars_mlflow.sweeps.overrides import read_command
from mars_mlflow.training.catalog import CONFIG_DIRECTORY, find_model_files


def compose_job(*words):
    with open_composer(read_command(["dataset=d.csv", *words])) as composer:
        (job,) = composer.build_jobs(composer.compose(composer.overrides))
    return job


@pytest.mark.parametrize(
    "text",
    [">50K.", "007", "-1", "1e3", "true", "a,b", "数据", "x=(1)", "~a", "${oc.env:HOME}", "a\\"],
)
def test_text_stays_text_on_the_command_line_and_through_mlflow(text):
    assert compose_job(f"positive={text}").positive == text
    assert compose_job("--target", text).target == text


@given(st.text("\\${}\"' ,a?", min_size=1, max_size=8).filter(lambda x: x != "???"))
def test_any_punctuation_stays_text(text):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    (word,) = read_command([f"positive=x{text}"]).overrides
    value = OverridesParser.create().parse_override(word).value()
    assert OmegaConf.create({"key": value}).key == f"x{text}"


@pytest.mark.parametrize("typed", ["DT,rf", "[dt,RF]", "dt, rf", "[dt,rf,dt]"])
def test_a_set_of_classifiers_however_typed(typed):
    assert [model.code for model in compose_job(f"classifiers={typed}").models] == ["dt", "rf"]


def test_any_parameter_works_without_a_plus_and_only_changes_are_named():
    (model,) = compose_job(
        "classifiers=lr",
        "models.LR.alpha=0.5",
        "models.lr.max_iter=1000",
        "models.lr.class_weight=None",
    ).models
    assert model.overrides == {"alpha": 0.5, "class_weight": None}


def test_other_hydra_syntax_goes_in_overrides():
    composed = compose_job(
        "--overrides", "split=cv split.folds=3 ~models.lr.max_iter", "--classifiers", "lr"
    )
    assert (composed.split.kind, composed.split.folds) == ("cv", 3)
    assert "max_iter" not in composed.models[0].config


@pytest.mark.parametrize(
    "split", sorted(file.stem for file in CONFIG_DIRECTORY.glob("split/*.yaml"))
)
def test_every_split_composes(split):
    needs = {"group": ["split.column=c"], "time": ["split.column=c"], "file": ["split.path=t.csv"]}
    assert compose_job(f"split={split}", *needs.get(split, [])).split.kind == split


def test_every_model_composes():
    codes = list(find_model_files())
    assert [model.code for model in compose_job(f"classifiers={','.join(codes)}").models] == codes


def test_cfg_prints_the_config_and_trains_nothing(workspace):
    printed = OmegaConf.create(workspace.run("train", "--cfg", "models.rf.max_depth=4"))
    assert printed.models.rf.max_depth == 4
    assert workspace.search_runs() == []


def test_a_users_model_file_replaces_the_builtin_one(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "xgb.yaml").write_text("_target_: mine.Booster\nmax_depth: 4")
    arguments = ["--config-dir", str(tmp_path), "classifiers=xgb", "models.xgb.eta=1"]
    (model,) = compose_job(*arguments).models
    assert model.config == {"_target_": "mine.Booster", "max_depth": 4, "eta": 1}
    assert model.overrides == {"eta": 1}
