import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.sweeps import ray_launcher


@pytest.mark.parametrize("address", ["auto", "ray://127.0.0.1:10001"])
def test_a_rejected_token_is_reported_as_such_and_not_retried(monkeypatch, address):
    ray = pytest.importorskip("ray")
    addresses = []

    def reject_token(address, **options):
        addresses.append(address)
        raise ray.exceptions.AuthenticationError("Invalid token")

    monkeypatch.setattr(ray, "init", reject_token)
    with pytest.raises(MarsError, match="refused the token: Invalid token"):
        ray_launcher._connect(address)
    assert addresses == [address]
