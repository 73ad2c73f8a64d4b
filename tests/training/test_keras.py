import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("needs_keras")]

NETWORKS = """
    import keras
    from keras import layers

    def logits(n_features, n_classes, width=8):
        return keras.Sequential([layers.Dense(width), layers.Dense(n_classes)])

    def build_sigmoid():
        head = keras.Sequential([layers.Dense(1, activation="sigmoid")])
        return keras.Sequential([keras.Input((3,)), layers.Dense(8), head])

    def build_compiled(outputs=2):
        network = keras.Sequential([keras.Input((3,)), layers.Dense(outputs), layers.Softmax()])
        network.compile(keras.optimizers.Adam(0.05), "categorical_crossentropy")
        return network
"""


def test_the_cnn_learns_and_the_seed_alone_decides_it(make_problem, fit, compute_accuracy, table):
    problem = make_problem(table)
    first, again, other = (fit(problem, "cnn", seed=x, epochs=8, batch_size=30) for x in (1, 1, 2))
    assert compute_accuracy(first) > 0.8
    assert "Conv1D" in [type(x).__name__ for x in first.model.estimator.network_.layers]
    scores = [x.rows.scores["sick"].tolist() for x in (first, again, other)]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("function", ["logits", "build_sigmoid", "build_compiled"])
def test_a_user_s_network_gives_probabilities(
    make_problem, fit, write_user_file, compute_accuracy, table, function
):
    write_user_file("networks.py", NETWORKS)
    trained = fit(make_problem(table), f"networks.{function}", epochs=40, batch_size=4)
    sick, well = trained.rows.scores.values()
    assert compute_accuracy(trained) > 0.8
    assert roc_auc_score(trained.rows.y_true == "sick", sick) > 0.9
    assert 0 <= sick.min() < 0.1 < 0.9 < sick.max() <= 1
    np.testing.assert_allclose(sick + well, 1, atol=1e-6)


def test_a_builder_takes_its_own_arguments_and_any_number_of_classes(
    make_problem, fit, write_user_file, table
):
    write_user_file("networks.py", NETWORKS)
    table["label"] = np.where(table.x3 > 1, "odd", table.label)
    network = fit(
        make_problem(table), "networks.logits", width=5, epochs=1
    ).model.estimator.network_
    assert [layer.units for layer in network.layers] == [5, 3]


def test_a_network_with_the_wrong_outputs_fails_with_the_reason(
    make_problem, fit, write_user_file, table
):
    write_user_file("networks.py", NETWORKS)
    assert (
        "3 outputs for 2 classes"
        in fit(make_problem(table), "networks.build_compiled", outputs=3).error
    )
