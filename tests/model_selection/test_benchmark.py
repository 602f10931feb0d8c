import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataWarning, InsufficientDataError, InvalidArgumentError
from stgraph.model_selection.benchmark_protocols import PROTOCOLS, BenchmarkProtocol
from tests.helpers import MyNet, make_wide_frame, replace_values

# `traffic` has 384 steps, and so 361 windows: 253 for training, 36 for validation and 72 for the test.
VALIDATION_START = 265
TEST_START = 301
STEP_COLUMNS = [
    f"{name}{step}" for step in ("", "_3", "_6", "_12") for name in ("mae", "rmse", "mape")
]


class ZeroGaps(sg.transforms.Transform):
    """Give the network 0 for a missing reading, as the published code does."""

    def forward(self, window):
        readings = window.readings.masked_fill(window.missing, 0)
        return window.replace(readings=readings), sg.transforms.Affine()


class Inertia(torch.nn.Module):
    """Repeat the window. It has its own quantiles, so that a fit skips the slow calibration."""

    def __init__(self, spec):
        super().__init__()
        self.step_indices = [step - 1 for step in spec.ahead]

    def forward(self, batch):
        return batch.x[:, self.step_indices, :, :1]

    def predict_quantiles(self, batch, probabilities):
        return self(batch)[..., None].expand(-1, -1, -1, -1, len(probabilities))


def make_inertia_model(**arguments):
    return {"inertia": sg.Forecaster(Inertia, transforms=[ZeroGaps()], **arguments)}


def run_benchmark(dataset, models=None, **options):
    models = make_inertia_model() if models is None else models
    return sg.run_benchmark(dataset, models, **{"baselines": False, "progress": False} | options)


def compute_inertia_errors(signal, starts):
    """Return `[window, step, sensor]` for the windows whose first targets are `starts`."""
    values = signal.values[..., 0].astype(float)
    steps = np.array(starts)[:, None] + np.arange(12)
    return np.abs(np.nan_to_num(values[steps - 12]) - values[steps])


@pytest.fixture
def small_metr_la(traffic, tmp_path, monkeypatch):
    """Make `traffic` the whole of METR-LA."""
    (tmp_path / "metr-la").mkdir()
    traffic.to_frame().to_parquet(tmp_path / "metr-la/readings.parquet")
    monkeypatch.setenv("STGRAPH_DATA", str(tmp_path))
    monkeypatch.setitem(PROTOCOLS, "metr-la", BenchmarkProtocol(shape=(384, 6)))


@pytest.mark.slow
@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize(
    ("name", "window_count"),
    [("metr-la", 6850), ("pems-bay", 10419), ("pems04", 3394), ("pems08", 3566)],
)
def test_repeating_window_reproduces_published_row(name, window_count):
    scores = run_benchmark(name)
    expected = scores.loc["HistoricalInertia (published)", STEP_COLUMNS].tolist()
    assert scores.loc["inertia", STEP_COLUMNS].tolist() == pytest.approx(expected, abs=5e-4)
    signal = sg.datasets.load(name)
    step_counts = np.isfinite(signal.values[-window_count - 11 :]).sum((1, 2))
    assert scores.n["inertia"] == np.convolve(step_counts, np.ones(12, int), "valid").sum()


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({}, range(TEST_START, 373)),
        ({"split": "validation"}, range(VALIDATION_START, TEST_START)),
        ({"fractions": (0.5, 0.2), "stride": 5}, range(264, 373, 5)),
    ],
)
def test_scores_pool_every_window_of_split(traffic, options, starts):
    row = run_benchmark(traffic, **options).iloc[0]
    errors = compute_inertia_errors(traffic, starts)
    assert row.n == np.isfinite(errors).sum()
    assert row.mae == pytest.approx(np.nanmean(errors))
    assert row.rmse_6 == pytest.approx(np.sqrt(np.nanmean(errors[:, 5] ** 2)))


def test_overflows_and_targets_of_new_sensors_are_scored(traffic):
    signal = replace_values(traffic, np.s_[:330, 0], np.nan)
    signal = replace_values(signal, np.s_[350, 1], 1e6)
    errors = compute_inertia_errors(signal, range(TEST_START, 373))
    with pytest.warns(DataWarning, match="have no reading"):
        row = run_benchmark(signal).iloc[0]
    assert row.n == np.isfinite(errors).sum()
    assert row.mae == pytest.approx(np.nanmean(errors))


def test_times_without_training_readings_are_forecast():
    frame = make_wide_frame(np.ones(24 * 35))
    frame[(frame.index.hour == 3) & (frame.index < "2024-01-30")] = np.nan
    signal = sg.read(frame)
    errors = compute_inertia_errors(signal, range(666, 829))
    assert run_benchmark(signal).mae["inertia"] == pytest.approx(np.nanmean(errors))


def test_model_learns_exactly_the_training_steps():
    signal = sg.Signal.from_array(np.arange(384.0)[:, None])
    model = run_benchmark(signal, ["ha"]).models["ha"]
    assert model.predict(signal).forecast[0] == pytest.approx((VALIDATION_START - 1) / 2)


@pytest.mark.parametrize("models", [None, pytest.param("atgraph", marks=pytest.mark.slow)])
def test_forecast_reads_nothing_before_lookback(traffic, models):
    # With this stride, no scored window has its inputs or targets in the steps from 313 to 348.
    signal = replace_values(traffic, np.s_[360, 0], 5000.0)  # an overflow, unless others precede it
    noise = np.random.default_rng(0).uniform(3000, 7000, (36, 6, 1))
    changed_signal = replace_values(signal, np.s_[313:349], noise)
    tables = [
        run_benchmark(item, models, stride=60, level=90, max_steps=2).drop(columns="seconds")
        for item in (signal, changed_signal)
    ]
    assert tables[0].error.isna().all()
    pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.mark.slow
def test_default_table_has_columns_and_baselines_of_compare(traffic):
    scores = sg.run_benchmark(traffic, ["linear"], progress=False)
    expected = sg.compare(traffic, ["linear"], validation=0, progress=False)
    assert set(scores.index) == set(expected.index)
    assert set(scores.columns) > set(expected.columns)
    assert scores.error.isna().all()


@pytest.mark.usefixtures("small_metr_la")
def test_published_rows_follow_measured_rows():
    scores = run_benchmark("metr-la")
    assert list(scores.index[:2]) == ["inertia", "HimNet (published)"]
    assert scores.models["inertia"].settings.lookback == 12
    assert (scores.protocol == "standard").all()
    assert scores.mae_12["DCRNN (published)"] == 3.59178
    assert "Torch-MTS" in scores.source["DCRNN (published)"]


@pytest.mark.usefixtures("small_metr_la")
@pytest.mark.parametrize(
    ("options", "expected_protocol"),
    [
        ({"lookback": None}, "lookback=None"),
        ({"models": make_inertia_model(lookback=24)}, "lookback=24"),
        ({"models": make_inertia_model(target_sensors="s1")}, "target_sensors=['s1']"),
        ({"refit": None}, "refit=None"),
        ({"fractions": [0.6, 0.2]}, "fractions=(0.6, 0.2)"),
        (
            {"models": make_inertia_model(window=6, horizon=[3]), "horizon": [3], "window": 6},
            "window=6, horizon=[3]",
        ),
        ({"stride": 2}, "stride=2"),
        ({"country": "US"}, "country='US'"),
        ({"split": "validation"}, "standard"),
    ],
)
def test_other_protocol_has_no_published_rows(options, expected_protocol):
    scores = run_benchmark("metr-la", **options)
    assert scores.protocol.to_dict() == {"inertia": expected_protocol}
    assert scores.error.isna().all()


@pytest.mark.usefixtures("small_metr_la")
def test_partial_dataset_has_no_published_rows(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "metr-la", BenchmarkProtocol(shape=(34272, 207)))
    with pytest.warns(DataWarning, match="published scores are omitted"):
        assert list(run_benchmark("metr-la").index) == ["inertia"]


@pytest.mark.slow
def test_interrupted_run_keeps_only_finished_rows(traffic, tmp_path):
    class InterruptedNet(MyNet):
        def forward(self, batch):
            if self.training and torch.initial_seed() == 1:
                raise KeyboardInterrupt
            return super().forward(batch)

    options = {"out": tmp_path / "results", "preset": "paper", "max_steps": 2}
    scores = run_benchmark(traffic, **options)
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(traffic, [InterruptedNet], seeds=2, **options)
    runs = pd.read_csv(tmp_path / "results/runs.csv")
    assert runs[["model", "seed", "optimizer_steps"]].values.tolist() == [
        ["inertia", 0, 0],
        ["InterruptedNet", 0, 2],
    ]
    table = pd.read_csv(tmp_path / "results/custom-test.csv")
    assert runs.mae_3[0] == table.mae_3[0] == pytest.approx(scores.mae_3["inertia"])


def test_label_stays_text_in_result_files(traffic, tmp_path):
    run_benchmark(traffic, {"=1+1": "last"}, out=tmp_path)
    for name in "runs.csv", "custom-test.csv":
        assert pd.read_csv(tmp_path / name).model.tolist() == ["'=1+1"]


def test_intervals_are_scored_only_with_level(traffic):
    assert run_benchmark(traffic).quantile_loss.isna().all()
    scores = run_benchmark(traffic, level=90)
    assert scores[["quantile_loss", "coverage_90"]].notna().all(axis=None)


def test_failed_model_has_error_row(traffic):
    scores = run_benchmark(traffic, ["seasonal"])
    assert "more than lookback=12" in scores.error["seasonal"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "metrla"}, "Did you mean 'metr-la'"),
        ({"models": []}, "number of models"),
        ({"split": "train"}, "Unknown split"),
        ({"split": "validation", "refit": True}, "Pass refit=False"),
        ({"validation": 0.2}, "Pass fractions="),
        ({"fractions": (0.7, 0.1, 0.2)}, "fractions must be"),
        ({"fractions": (0.8, 0.2)}, "fractions must be"),
        ({"time_limt": 5}, "Did you mean 'time_limit'"),
    ],
)
def test_invalid_argument_is_rejected(traffic, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        run_benchmark(**{"dataset": traffic} | options)


def test_short_signal_is_rejected():
    with pytest.raises(InsufficientDataError, match="37 windows"):
        run_benchmark(make_wide_frame(np.arange(60)))
