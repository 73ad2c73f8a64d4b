"""The tags that a run gets each time that it is trained or reused."""

from mars_mlflow.hashing import hash_repr
from mars_mlflow.tracking import schema
from mars_mlflow.training.problem import Problem


def build_source_tags(problem: Problem) -> dict[str, str]:
    """Identify the source file and target, so that a run on newer content supersedes this one."""
    digest = hash_repr((str(problem.source), problem.split.path, problem.dataset.target), 16)
    return {schema.DATASET: problem.dataset.name, schema.SOURCE: digest}
