import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.tracking.promotion import Promotion


@pytest.mark.parametrize("alias", ["", "Latest", "v2", "@champion", "a b", "x" * 256])
def test_an_alias_that_mlflow_rejects_is_rejected_before_any_request(alias):
    with pytest.raises(MarsError, match="must be an alias"):
        Promotion.prepare(None, "churn", alias)
