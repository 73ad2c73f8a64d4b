from types import SimpleNamespace

from mars_mlflow.workflows.train import launching
from mars_mlflow.workflows.train.launching import Dispatcher, Launcher


def get_execution_locations(monkeypatch, *, wall, cpu):
    """Where four trainings on four problems run, when workers must save ten seconds."""
    done = []
    clock = SimpleNamespace(
        perf_counter=lambda: wall * len(done), process_time=lambda: cpu * len(done)
    )
    monkeypatch.setattr(launching, "time", clock)
    pending = {key: SimpleNamespace(problem=key, classifiers={key: key}) for key in "abcd"}
    dispatcher = Dispatcher(Launcher(None, lambda count, seconds: count * seconds > 10))
    here, send = (lambda _, keys: ["here"] * len(keys)), (lambda _, rest: ["sent"] * len(rest))
    for place in dispatcher.run(pending, here, send):
        done.append(place)
    return done


def test_quick_trainings_stay_and_slow_ones_go_once_one_was_timed(monkeypatch):
    assert get_execution_locations(monkeypatch, wall=1, cpu=1) == ["here"] * 4
    assert get_execution_locations(monkeypatch, wall=5, cpu=5) == ["here", "sent", "sent", "sent"]


def test_fits_that_already_ran_in_other_processes_are_not_sent(monkeypatch):
    assert get_execution_locations(monkeypatch, wall=60, cpu=1) == ["here"] * 4
