from mars_mlflow.sweeps.composition import open_composer
from mars_mlflow.sweeps.overrides import read_command
from mars_mlflow.sweeps.sweep_space import SweepSpace


def build_jobs(*words):
    with open_composer(read_command(["-m", "dataset=d.csv", *words])) as composer:
        space = SweepSpace(composer)
        ((key, axis),) = space.axes.items()
        return [job for x in axis.sweep_string_iterator() for job in space.build_jobs({key: x})]


def test_a_swept_split_takes_settings_that_the_default_one_lacks():
    splits = [job.split for job in build_jobs("split=group,time", "split.column=c")]
    assert [(x.kind, x.column) for x in splits] == [("group", "c"), ("time", "c")]


def test_values_may_come_from_a_glob_or_from_the_sweeper_s_params():
    assert [job.split.kind for job in build_jobs("split=glob(h*)")] == ["holdout"]
    listed = build_jobs("hydra/sweeper=optuna", "+hydra.sweeper.params.seed='3,4'")
    assert [job.seed for job in listed] == [3, 4]
