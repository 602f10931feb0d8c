import stgraph as sg


def test_training_draws_validation_error(fitted_model):
    assert list(sg.plot.training(fitted_model).lines[0].get_ydata()) == list(
        fitted_model.history.validation
    )
