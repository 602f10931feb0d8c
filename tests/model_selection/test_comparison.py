import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import InsufficientDataError, InvalidArgumentError
from stgraph.model_selection.significance import compute_p_value
from tests.helpers import MyNet, make_wide_frame

SHORT_FIT = {"max_steps": 3, "progress": False}


@pytest.fixture(scope="module")
def scores_by_seed(traffic):
    return sg.compare(traffic, ["mlp"], horizon=3, seeds=[4, 7], folds=2, by="seed", **SHORT_FIT)


def backtest_folds(scores, label, seed, signal, **options):
    """Return the rows of both folds, from the models that the comparison kept."""
    first_rows = scores.fits[label, seed, 1].backtest(signal, **options)
    second_rows = scores.fits[label, seed, 2].backtest(signal, **options)
    first_rows = first_rows[first_rows.origin < second_rows.origin.min()]
    return pd.concat([first_rows.assign(fold=1), second_rows.assign(fold=2)])


def test_models_share_split_and_failure_is_reported(traffic):
    models = ["mlp", "rgst", MyNet]
    scores = sg.compare(traffic.to_frame(), models, window=6, horizon=3, seeds=2, **SHORT_FIT)
    assert set(scores.index) == {"mlp", "rgst", "MyNet", "last", "ha"}
    assert "grid=" in scores.error["rgst"]
    assert scores.error.notna().sum() == 1
    assert scores.n.nunique() == 1
    assert scores.mae.dropna().is_monotonic_increasing
    assert scores.mae_std["mlp"] > 0
    assert scores.mae_std["last"] == 0
    assert scores.parameters["mlp"] > 0
    expected = sg.Forecaster("ha", window=6, horizon=3).fit(traffic[:307]).evaluate(traffic)
    assert scores.mae["ha"] == expected.mae[0]


@pytest.mark.slow
def test_configured_forecasters_are_labeled_and_copied(traffic):
    models = [sg.Forecaster("mlp", window=window, horizon=2, hidden=4) for window in (3, 24)]
    scores = sg.compare(traffic, models, by="step", **SHORT_FIT)
    assert list(scores.loc["mlp(window=24, hidden=4)"].index) == [1, 2]
    assert len(scores) == 8
    assert scores.n.xs(1, level="step").nunique() == 1
    assert "not fitted" in repr(models[0])
    with pytest.raises(InvalidArgumentError, match="another horizon"):
        sg.compare(traffic, models, horizon=5, **SHORT_FIT)


def test_each_fold_is_fitted_on_all_earlier_steps(scores_by_seed, traffic):
    single_fold = sg.compare(traffic, [], horizon=3, validation=0, **SHORT_FIT)
    scores = sg.compare(traffic, [], horizon=3, validation=0, folds=3, by="fold", **SHORT_FIT)
    assert scores.n["ha"].sum() == single_fold.n["ha"] == scores_by_seed.n["ha", 4]
    second_model = sg.Forecaster("ha", horizon=3).fit(traffic[:332], validation=0)
    assert scores.mae["ha", 2] == pytest.approx(second_model.evaluate(traffic[:359]).mae[0])
    assert scores.models["ha"] is scores.fits["ha", 0, 3]
    assert scores.p_value.notna().sum() == 3
    with pytest.raises(InsufficientDataError, match="too few for folds"):
        sg.compare(traffic, [], folds=100)


def test_rows_by_seed_match_kept_models(scores_by_seed, traffic):
    assert scores_by_seed.mae["mlp"].nunique() == 2
    assert scores_by_seed.mae["last"].nunique() == 1
    for seed in 4, 7:
        rows = backtest_folds(scores_by_seed, "mlp", seed, traffic)
        expected = (rows.forecast - rows.actual).abs().mean()
        assert scores_by_seed.mae["mlp", seed] == pytest.approx(expected)
    assert type(scores_by_seed[["mae"]]) is pd.DataFrame
    assert scores_by_seed.to_parquet()


def test_mase_and_quantile_loss_equal_definitions(scores_by_seed, traffic):
    rows = backtest_folds(scores_by_seed, "mlp", 7, traffic, level=[20, 40, 60, 80]).dropna()
    frame = traffic.to_frame()
    fold_scales = {fold: frame[:end].diff(24).abs().mean() for fold, end in ((1, 307), (2, 345))}
    scales = [fold_scales[fold][sensor] for fold, sensor in zip(rows.fold, rows.sensor)]
    mase = ((rows.forecast - rows.actual).abs() / scales).mean()
    deciles = np.sort(rows.filter(regex="forecast|lower|upper"), axis=1)
    error = rows.actual.to_numpy()[:, None] - deciles
    probabilities = np.arange(1, 10) / 10
    pinball_loss = np.maximum(probabilities * error, (probabilities - 1) * error).mean()
    expected = [mase, 2 * pinball_loss / rows.actual.abs().mean()]
    actual = scores_by_seed.loc[("mlp", 7), ["mase", "quantile_loss"]]
    assert list(actual) == pytest.approx(expected, rel=1e-4)


def test_p_value_compares_origin_losses_with_best_model(scores_by_seed, traffic):
    def compute_losses(label):
        rows = backtest_folds(scores_by_seed, label, 4, traffic)
        return (rows.forecast - rows.actual).abs().groupby(rows.origin).mean().to_numpy()

    best_label, *other_labels = scores_by_seed.index.unique("model")
    assert scores_by_seed.p_value[best_label].isna().all()
    for label in other_labels:
        expected = compute_p_value(compute_losses(label) - compute_losses(best_label), overlap=3)
        assert scores_by_seed.p_value[label, 4] == pytest.approx(expected, rel=1e-3)


def test_setup_column_shows_differing_settings(scores_by_seed, traffic):
    models = {"plain": "linear", "short": sg.Forecaster("linear", lookback=12, preset="paper")}
    scores = sg.compare(traffic, models, validation=0, by="sensor", **SHORT_FIT)
    assert set(scores.setup["plain"]) == {"preset=default, lookback=None"}
    assert set(scores.setup["short"]) == {"preset=paper, lookback=12"}
    assert scores_by_seed.setup.isna().all()
    assert scores.quantile_loss.isna().all()


class AbstainingNetwork(torch.nn.Module):
    """The last reading, or NaN if that is extreme."""

    def __init__(self, spec):
        super().__init__()
        self.horizon = spec.horizon

    def forward(self, batch):
        last_reading = batch.x[:, -1:, :, :1].expand(-1, self.horizon, -1, -1)
        return last_reading.where(last_reading.abs() < 6, torch.nan)


def test_model_that_returns_nan_ranks_last():
    frame = make_wide_frame(np.random.default_rng(0).normal(100, 1, (300, 2)))
    frame.iloc[270:280, 0] += np.linspace(8, 12, 10)
    scores = sg.compare(frame, [AbstainingNetwork], horizon=2, preset="paper", **SHORT_FIT)
    assert scores.index[-1] == "AbstainingNetwork"
    assert scores.mae.iloc[-1] == np.inf
    assert "NaN" in scores.error.iloc[-1]
    assert scores.n.nunique() == 1


@pytest.mark.filterwarnings("ignore:.*no reading")
def test_models_with_different_lookbacks_are_scored_on_the_same_targets():
    frame = make_wide_frame(np.random.default_rng(0).normal(100, 1, (300, 2)))
    frame.iloc[:250, 1] = np.nan
    frame.iloc[255:280, 1] = np.nan
    models = {"short": sg.Forecaster("last", window=3, lookback=3, horizon=2)}
    scores = sg.compare(frame, models, **SHORT_FIT)
    counts = [scores.models[label].evaluate(frame).n[0] for label in ("short", "last")]
    assert counts[0] < counts[1]
    assert set(scores.n) == {counts[0]}
