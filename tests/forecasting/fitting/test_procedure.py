import numpy as np
import pytest
import torch

from tests.helpers import fit_forecaster, make_wide_frame


class Constant(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(1, spec.horizon, 1, 1))

    def forward(self, batch):
        return self.value.expand(len(batch.x), -1, -1, -1)


@pytest.mark.slow
def test_refit_continues_training_on_validation_span():
    frame = make_wide_frame(np.r_[np.zeros(700), np.full(100, 50)])
    model = fit_forecaster(Constant, frame, 40, {"lr": 0.1}, transforms=[], loss="mse")
    assert (model.predict(frame).forecast > 0.01).all()


@pytest.mark.slow
def test_fit_is_repeatable_and_has_no_side_effects(traffic, fitted_model):
    def predict_with_seed(seed):
        return fit_forecaster("mtgnn", traffic, fit={"seed": seed}, dropout=0.2).predict(traffic)

    other_forecast = fitted_model.predict(traffic)
    random_state = torch.get_rng_state()
    thread_count = torch.get_num_threads()
    forecast = predict_with_seed(1)
    assert forecast.equals(predict_with_seed(1))
    assert not forecast.equals(predict_with_seed(2))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.get_num_threads() == thread_count
    assert fitted_model.predict(traffic).equals(other_forecast)


@pytest.mark.slow
def test_short_fit_trains_every_step_ahead(traffic):
    def fit_output_weight(step_count):
        model = fit_forecaster("mtgnn", traffic, step_count, horizon=12, preset="paper")
        return model.network.head.output.weight

    assert (fit_output_weight(1) != fit_output_weight(2)).any(1).all()


@pytest.mark.parametrize(
    ("input_sensors", "expected"), [(2, ["a", "c"]), (0.95, ["a", "c"]), (1, ["a"])]
)
def test_input_sensors_are_selected_by_correlation(input_sensors, expected):
    noise = np.random.default_rng(0).normal(size=(303, 4))
    frame = make_wide_frame(noise[:300]).assign(c=noise[3:, 0])  # c leads a by one horizon
    options = {"target_sensors": "a", "input_sensors": input_sensors}
    model = fit_forecaster("lstm-aed", frame, fit={"validation": 0}, **options)
    assert model.input_sensors == expected
    assert set(model.predict(frame).sensor) == {"a"}
