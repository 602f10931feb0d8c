import itertools

import pytest
import torch

import stgraph as sg
from stgraph.exceptions import FitWarning, InvalidArgumentError
from stgraph.forecasting.config.registry import MODELS
from stgraph.forecasting.fitting import procedure
from stgraph.model_selection.search_space import build_default_space
from tests.helpers import make_batch, use_fake_clock

pytest.importorskip("optuna")

LONG_LIMIT = {"time_limit": 6000, "progress": False}


@pytest.fixture(autouse=True)
def skip_calibration(monkeypatch):
    monkeypatch.setattr(procedure, "calibrate_intervals", lambda *_: None)


@pytest.fixture
def fit_calls(monkeypatch):
    """The signal and the options of each call of `fit`."""
    calls = []
    fit = sg.Forecaster.fit

    def record_fit(self, signal, **options):
        calls.append((signal, options))
        return fit(self, signal, **options)

    monkeypatch.setattr(sg.Forecaster, "fit", record_fit)
    return calls


class BiasedNetwork(torch.nn.Module):
    """The last reading, plus an offset that training cannot remove."""

    def __init__(self, spec, offset=3.0):
        super().__init__()
        if offset < 0:
            raise ValueError("negative")
        self.offset = offset
        self.horizon = spec.horizon
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        last_reading = batch.x[:, -1:, :, :1].expand(-1, self.horizon, -1, -1)
        return last_reading + self.offset + 0 * self.weight


def tune_offset(signal, space, offset=3.0, **options):
    model = sg.Forecaster(BiasedNetwork, horizon=2, preset="paper", offset=offset)
    return sg.tune(signal, model, space, **{"max_steps": 1} | LONG_LIMIT | options)


def test_best_trial_is_fitted_on_all_steps(traffic, tmp_path, fit_calls):
    space = {"offset": (0.0, 2.0), "window": [4, 6], "lr": (1e-4, 1e-2)}
    model = tune_offset(traffic, space, trials=4)
    best = model.trials.loc[model.trials.mae.idxmin()]
    assert len(model.trials) == 4
    assert best.mae < model.trials.mae[0]
    assert model.network.offset == model.best["offset"] == best.offset
    assert model.settings.window == best.window
    assert fit_calls[-1][1]["lr"] == best.lr
    assert str(traffic.times[-1]) in repr(model)
    model.save(tmp_path / "model")
    assert (
        sg.Forecaster.load(tmp_path / "model", network=BiasedNetwork).network.offset == best.offset
    )


def test_trials_are_scored_out_of_sample(traffic, fit_calls):
    model = tune_offset(traffic[:320], {"offset": [5.0]}, trials=2, validation=traffic.times[280])
    *trial_lengths, final_length = (len(signal) for signal, _ in fit_calls)
    assert set(trial_lengths) == {280}
    assert final_length == 320
    expected = sg.Forecaster(BiasedNetwork, horizon=2, preset="paper").fit(
        traffic[:280], max_steps=1
    )
    assert model.trials.mae[0] == pytest.approx(expected.evaluate(traffic[:320]).mae[0])


def test_original_model_stays_if_others_are_worse_or_fail(traffic):
    with pytest.warns(FitWarning, match="failed: negative"):
        model = tune_offset(traffic, {"offset": [-1.0, 2.0]}, offset=0.0, trials=5)
    assert set(model.trials.state) == {"complete", "fail"}
    assert model.best == {}
    assert model.network.offset == 0


class LibraryError(Exception):
    pass


class FailingNetwork(BiasedNetwork):
    def __init__(self, spec, offset=3.0):
        if offset > 5:
            raise LibraryError("too large")
        super().__init__(spec, offset)


@pytest.mark.parametrize("original_offset", [3.0, 9.0])
def test_search_continues_after_any_error(traffic, original_offset):
    model = sg.Forecaster(FailingNetwork, horizon=2, preset="paper", offset=original_offset)
    with pytest.warns(FitWarning, match="failed: too large"):
        model = sg.tune(traffic, model, {"offset": [1.0, 8.0]}, trials=6, max_steps=1, **LONG_LIMIT)
    assert set(model.trials.state) == {"complete", "fail"}
    assert model.best == {"offset": 1.0}


@pytest.mark.parametrize("trials", [2, None])
def test_first_error_is_raised_if_no_trial_completes(traffic, trials):
    with pytest.warns(FitWarning), pytest.raises(ValueError, match="negative"):
        tune_offset(traffic, {"offset": (-2.0, -1.0)}, offset=-1.0, trials=trials)


def test_next_best_trial_is_used_if_final_fit_fails(traffic, monkeypatch):
    fit = sg.Forecaster.fit

    def fail_on_all_steps(self, signal, **options):
        if len(signal) == len(traffic) and self.settings.network_options["offset"] == 0:
            raise LibraryError("validation span")
        return fit(self, signal, **options)

    monkeypatch.setattr(sg.Forecaster, "fit", fail_on_all_steps)
    with pytest.warns(FitWarning, match="next best"):
        assert tune_offset(traffic, {"offset": [0.0]}, trials=2).best == {}


def test_trailing_trial_is_pruned(traffic):
    rows = []
    options = {"max_steps": None, "epochs": 5, "batch_size": 300, "callbacks": [rows.append]}
    trials = tune_offset(traffic, {"offset": (0.0, 9.0)}, trials=8, **options).trials
    pruned_trials = trials[trials.state == "pruned"]
    assert len(pruned_trials)
    assert pruned_trials.offset.min() > trials.offset.min()
    assert len(rows) < 5 * (len(trials) + 1)


def test_time_limit_covers_whole_call(traffic, monkeypatch):
    ticks = itertools.count()
    use_fake_clock(monkeypatch, ticks.__next__)
    model = tune_offset(traffic, {"offset": (0.0, 1.0)}, time_limit=600, max_steps=10**6)
    assert 500 < next(ticks) < 630
    assert len(model.trials) > 5


@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if entry.search_space])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_bounds_of_default_space_give_working_networks(name, preset):
    config = sg.Forecaster(name, preset=preset).settings
    cells = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    spec = sg.Spec(4, 1, 0, 1, window=12, horizon=3, cells=cells)
    for index in 0, -1:
        options = {key: values[index] for key, values in MODELS[name].search_space.items()}
        assert options.keys() <= config.network_options.keys()
        network = config.network_class(spec, **config.network_options | options)
        if MODELS[name].is_trained:
            output = network(make_batch(torch.randn(2, 12, 4, 1), horizon=3))
            assert output.shape == (2, 3, 4, 1)
            assert output.isfinite().all()


def test_default_space_omits_explicit_options():
    space = build_default_space(sg.Forecaster(dropout=0.2).settings, {"lr": 0.01})
    assert set(space) == {"channels", "head_channels", "weight_decay"}
    assert "lr" not in build_default_space(sg.Forecaster("lightgbm").settings, {})


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("last", None, "nothing to tune"),
        ("gru", {"hiden": [1]}, "Did you mean 'hidden'"),
        ("gru", {"horizon": [1]}, "Unknown setting"),
        ("gru", {"hidden": 8}, "list of choices"),
    ],
)
def test_invalid_space_is_rejected(name, space, message, traffic):
    with pytest.raises(InvalidArgumentError, match=message):
        sg.tune(traffic, name, space, **LONG_LIMIT)
