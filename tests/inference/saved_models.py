import mlflow


def save_and_load(flavor, directory, *model, **options):
    """Save a model with an MLflow flavor under `directory`, and return its pyfunc."""
    path = str(directory / "model")
    flavor.save_model(*model, path=path, pip_requirements=[], **options)
    return mlflow.pyfunc.load_model(path)
