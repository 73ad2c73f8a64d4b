from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import event
from sqlalchemy.orm import Session

from mars_mlflow.tracking.lineage import log_dataset_input
from mars_mlflow.tracking.store import Store


def test_two_workers_can_log_a_new_dataset_concurrently(workspace):
    store = Store()
    first_id, second_id = (store.client.create_run("0").info.run_id for _ in range(2))
    pending_ids = [second_id]

    def log_input(run_id):
        table = {"name": "t.csv", "source": "t.csv", "content_hash": "abc", "rows": 1}
        log_dataset_input(store, run_id, types={"x": "double"}, **table)

    def insert_concurrently(session, *_):
        """Log from another thread between MLflow's lookup of the dataset and its insert."""
        if pending_ids and any(type(row).__name__ == "SqlDataset" for row in session.new):
            with ThreadPoolExecutor(1) as other:
                other.submit(log_input, pending_ids.pop()).result()

    event.listen(Session, "before_flush", insert_concurrently)
    try:
        log_input(first_id)
    finally:
        event.remove(Session, "before_flush", insert_concurrently)
    for run_id in first_id, second_id:
        (dataset_input,) = store.client.get_run(run_id).inputs.dataset_inputs
        assert dataset_input.dataset.name == "t.csv"
