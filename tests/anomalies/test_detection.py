import dataclasses

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.anomalies.detection import NETWORK_SENSOR_ID
from stgraph.exceptions import InsufficientDataError
from tests.helpers import fit_forecaster, make_wide_frame


def get_episode_bounds(table, frame):
    """Map each `(sensor, kind)` to the indices of its first and last step."""
    return {
        (episode.sensor, episode.kind): tuple(frame.index.get_indexer([episode.start, episode.end]))
        for episode in table.itertuples()
    }


def test_normal_readings_have_no_anomalies(city, city_model):
    table = city_model.anomalies(city)
    assert table.empty
    assert list(table) == ["sensor", "variable", "start", "end", "kind", "score"]


def test_each_fault_is_one_episode_of_its_sensor(city, city_model):
    frame = city.copy()
    frame.iloc[1100:1130, 0] = frame.iloc[1100, 0]
    frame.iloc[1200:1260, 3] *= 0.5
    frame.iloc[1400:1440, 5] *= 2
    frame.iloc[1500, 7] *= 4
    table = city_model.anomalies(frame)
    expected = {
        ("a", "stuck"): (1100, 1129),
        ("d", "low"): (1200, 1259),
        ("f", "high"): (1400, 1439),
        ("h", "spike"): (1500, 1500),
    }
    assert len(table) == 4
    assert table.score.is_monotonic_decreasing
    for key, bounds in get_episode_bounds(table, frame).items():
        assert bounds == pytest.approx(expected[key], abs=5)
    assert set(city_model.anomalies(frame, start=frame.index[1420]).sensor) == {"f", "h"}


def test_common_deviation_is_one_network_episode(city, city_model):
    frame = city.copy()
    frame.iloc[1200:1300] *= 0.3
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    assert bounds == {(NETWORK_SENSOR_ID, "low"): pytest.approx((1200, 1299), abs=6)}


def test_ongoing_fault_is_detected(city, city_model):
    frame = city.copy()
    frame.iloc[-20:, 2] *= 0.4
    _, last_step = get_episode_bounds(city_model.anomalies(frame, start=-24), frame)["c", "low"]
    assert last_step >= len(frame) - 4


def test_known_covariate_effect_is_not_anomalous(city):
    covariates = pd.DataFrame({"fair": (city.index.day_of_year % 23 == 0) * 1.0}, city.index)
    frame = city.assign(h=city.h + 3000 * covariates.fair)
    assert len(fit_forecaster("linear", frame).anomalies(frame)) == 3
    model = fit_forecaster("linear", frame, fit={"covariates": covariates, "known": "fair"})
    assert model.anomalies(frame).empty


def test_short_signal_is_rejected(city, city_model):
    with pytest.raises(InsufficientDataError, match="signal has 24.*earlier weeks"):
        city_model.anomalies(city[-24:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "event_date"), [("auckland-pedestrians", "2020-04-01"), ("ercot-load", "2021-02-14")]
)
def test_real_events_rank_in_top_three(data_directory, name, event_date):
    frame = pd.read_parquet(data_directory / name / "readings.parquet")
    top_episodes = fit_forecaster("last", frame[:2000]).anomalies(frame)[:3]
    network_episodes = top_episodes[top_episodes.sensor == NETWORK_SENSOR_ID]
    assert ((network_episodes.start < event_date) & (network_episodes.end > event_date)).any()


def list_episodes(table):
    return sorted(zip(table.sensor, table.kind, table.start, table.end))


@pytest.mark.parametrize(
    ("normal_days", "fault_days", "factor"),
    [(14, 14, 0.3), (42, 14, 0.3), (21, 49, 0.3), (28, 35, 2.0)],
)
def test_fault_is_reported_for_as_long_as_it_lasts(
    city, city_model, normal_days, fault_days, factor
):
    frame = city[: 24 * (normal_days + fault_days)].copy()
    first_step = 24 * normal_days + 9
    frame.iloc[first_step:, 2] *= factor
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    kind = "low" if factor < 1 else "high"
    assert bounds == {("c", kind): pytest.approx((first_step, len(frame) - 1), abs=6)}
    assert city_model.anomalies(frame, start=-1).sensor.tolist() == ["c"]


def test_long_fault_ends_when_it_is_repaired(city, city_model):
    frame = city.copy()
    frame.iloc[500:1300, 2] *= 0.3
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    assert bounds == {("c", "low"): pytest.approx((500, 1299), abs=6)}


def test_fault_is_reported_after_updates_on_it(city):
    frame = city[: 42 * 24].copy()
    frame.iloc[21 * 24 :, 2] *= 0.3
    model = fit_forecaster("linear", frame[: 21 * 24])
    for day in 28, 35, 42:
        model.update(frame[: day * 24], progress=False)
        table = model.anomalies(frame[: day * 24], start=-24)
        assert list(zip(table.sensor, table.kind)) == [("c", "low")]


def test_fitted_profile_is_the_reference_for_a_fault_from_before_the_table(city, city_model):
    frame = city[49 * 24 :].copy()
    assert city_model.anomalies(frame).empty
    frame.iloc[:, 2] *= 0.3
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    assert bounds == {("c", "low"): pytest.approx((0, len(frame) - 1), abs=3)}


def test_recovery_is_not_a_fault(city, city_model):
    frame = city[42 * 24 :].copy()
    frame.iloc[: 10 * 24, 2] *= 0.3
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    assert bounds == {("c", "low"): pytest.approx((0, 239), abs=6)}


def test_long_drop_of_all_sensors_is_one_network_episode(city, city_model):
    frame = city.copy()
    frame.iloc[35 * 24 :] *= 0.3
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    assert bounds == {(NETWORK_SENSOR_ID, "low"): pytest.approx((35 * 24, len(frame) - 1), abs=6)}


@pytest.mark.parametrize("length", [48, 120])
def test_fault_does_not_mask_itself_in_short_table(city, city_model, length):
    frame = city[: 21 * 24].copy()
    frame.iloc[200 : 200 + length, 0] *= 3
    bounds = get_episode_bounds(city_model.anomalies(frame), frame)
    assert bounds == {("a", "high"): pytest.approx((200, 199 + length), abs=5)}


@pytest.mark.parametrize(("factor", "offset"), [(1, 273.15), (1.8, -40), (1e-4, 0)])
def test_episodes_do_not_depend_on_units(factor, offset):
    frame = make_wide_frame(np.random.default_rng(0).normal(4, 0.5, (42 * 24, 4)))
    frame.iloc[300:348, 0] += 3
    frame.iloc[600:, 1] -= 2
    frame.iloc[500, 2] += 9
    expected, table = (
        fit_forecaster("last", data[:200]).anomalies(data)
        for data in (frame, factor * frame + offset)
    )
    assert sorted(expected.sensor) == ["a", "b", "c"]
    assert list_episodes(table) == list_episodes(expected)
    np.testing.assert_allclose(table.score, expected.score, rtol=0.01)


def test_outages_are_listed_and_short_gaps_are_not(city, city_model):
    frame = city.copy()
    frame.iloc[-96:, 0] = np.nan
    frame.iloc[700:708, 1] = np.nan
    frame.iloc[900:902, 2] = np.nan
    frame.iloc[:300, 3] = np.nan  # installed later
    frame.iloc[1000:1012] = np.nan
    frame["e"] = frame.e.mask(np.random.default_rng(0).random(len(frame)) < 0.2)
    assert get_episode_bounds(city_model.anomalies(frame), frame) == {
        ("a", "outage"): (len(frame) - 96, len(frame) - 1),
        ("b", "outage"): (700, 707),
        (NETWORK_SENSOR_ID, "outage"): (1000, 1011),
    }


def test_closed_hours_are_not_outages(city):
    frame = city.assign(a=city.a.mask(city.index.hour < 8))
    assert fit_forecaster("last", frame).anomalies(frame).empty


@pytest.mark.parametrize("value", [2**32 - 1, -9999, 1e30])
def test_overflow_is_a_spike_and_hides_no_other_fault(city, city_model, value):
    frame = city.copy()
    frame.iloc[1200:1260, 3] *= 0.5
    frame.iloc[900, 3] = value
    assert get_episode_bounds(city_model.anomalies(frame), frame) == {
        ("d", "low"): pytest.approx((1200, 1259), abs=5),
        ("d", "spike"): (900, 900),
    }


@pytest.mark.parametrize("length", [48, 400])
@pytest.mark.parametrize(("sensors", "factor"), [("aceg", 0.3), ("abcd", 2.5), ("abcdef", 0.3)])
def test_sensors_are_named_when_many_fail(city, city_model, sensors, factor, length):
    frame = city.copy()
    frame.loc[frame.index[-length:], list(sensors)] *= factor
    table = city_model.anomalies(frame)
    assert set(table.sensor) - {NETWORK_SENSOR_ID} == set(sensors)


def test_return_from_a_quiet_first_week_is_not_a_network_shift(city):
    frame = city.copy()
    frame.iloc[: 7 * 24] *= 0.3
    assert fit_forecaster("last", frame).anomalies(frame, start=-24).empty


def test_drop_is_found_in_series_with_proportional_noise():
    rng = np.random.default_rng(0)
    days = np.arange(3 * 365)[:, None]
    rainfall = pd.DataFrame(rng.normal(size=len(days))).ewm(alpha=0.2).mean().to_numpy()
    logs = 1.5 * np.cos(2 * np.pi * days / 365) + rainfall + rng.normal(0, 0.1, (len(days), 8))
    frame = make_wide_frame(np.exp(logs), "D")
    frame.iloc[900:914, 2] *= 0.3
    bounds = get_episode_bounds(fit_forecaster("last", frame[:100]).anomalies(frame), frame)
    assert bounds == {("c", "low"): pytest.approx((900, 913), abs=1)}


@pytest.mark.parametrize("rate", [0.005, 0.05])
def test_single_counts_of_sparse_series_are_not_anomalous(rate):
    frame = make_wide_frame(np.random.default_rng(0).poisson(rate, (2000, 4)))
    frame.iloc[900, 1] = 12
    table = fit_forecaster("last", frame[:200]).anomalies(frame)
    counts = [frame[row.sensor][row.start : row.end].sum() for row in table.itertuples()]
    assert counts[0] == 12
    assert min(counts) >= 4


def test_variable_that_the_model_lacks_is_ignored(city):
    frame = city[:500].copy()
    frame.iloc[300:340, 2] *= 0.3
    signal = sg.read(frame)
    model = fit_forecaster("last", signal)
    values = np.concatenate([signal.values + 1, signal.values], axis=2)
    wider_signal = dataclasses.replace(signal, values=values, variables=["x", *signal.variables])
    pd.testing.assert_frame_equal(model.anomalies(wider_signal), model.anomalies(signal))


def test_fault_does_not_mask_itself_in_table_of_two_days():
    frame = make_wide_frame(np.random.default_rng(0).normal(50, 1, (3000, 4)), "min")
    frame.iloc[2000:2300, 1] *= 0.3
    table = fit_forecaster("last", frame).anomalies(frame)
    assert get_episode_bounds(table, frame) == {("b", "low"): (2000, 2299)}


@pytest.mark.parametrize("start", [294, 300, 312])
def test_short_rise_is_found_in_series_with_proportional_noise(start):
    times = pd.date_range("2024-01-01", periods=21 * 24, freq="h")
    noise = pd.DataFrame(np.random.default_rng(0).normal(0, 0.2, (len(times), 12)), times)
    profile = 150 + 100 * np.sin(times.hour.to_numpy() * np.pi / 12)
    frame = (np.exp(noise.ewm(alpha=0.2).mean()) * profile[:, None]).add_prefix("s")
    model = sg.Forecaster("last").fit(frame[:280], validation=0, progress=False)
    frame.iloc[start : start + 6, 0] *= 3
    assert "s0" in set(model.anomalies(frame).sensor)
