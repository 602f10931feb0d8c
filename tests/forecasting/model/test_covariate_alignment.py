"""A model applies the saved kind of each covariate to later tables, and checks their dates."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import DataError, DataWarning, SchemaMismatchError
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame

DAYS = pd.date_range("2024-01-01", periods=600, name="time", unit="us")
READINGS = make_wide_frame(np.ones((100, 2)), "D")
EVENT_ROWS = [3, 20, 51, 97]
NAMED_EVENTS = pd.DataFrame({"x": ["fair", "match"] * 2}, DAYS[EVENT_ROWS])
NUMBERS = pd.DataFrame({"x": np.arange(600) % 11 + 2.0}, DAYS)
WEATHER = pd.DataFrame({"x": ["sun", "rain"] * 300}, DAYS)
EMPTY_OR_ONE = pd.DataFrame({"x": np.where(np.arange(600) % 4, np.nan, 1)}, DAYS)


pytestmark = pytest.mark.filterwarnings("error:.*input")


@pytest.fixture
def fit_saved(tmp_path):
    """Fit a model with the known input `x`, and return it after saving and loading."""

    def fit_model(readings, covariates=None, horizon=10, **options):
        options = {"covariates": covariates, "known": "x", "validation": 0} | options
        fit_forecaster("last", readings, fit=options, horizon=horizon).save(tmp_path / "model")
        return sg.Forecaster.load(tmp_path / "model")

    return fit_model


def get_batch(model, data, **options):
    """Return the input of the network in `predict`."""
    batches = []
    with model.network.register_forward_pre_hook(lambda _, inputs: batches.extend(inputs)):
        model.predict(data, **options)
    return batches[0]


def get_known(model, data, **options):
    """Return the known channels that the network gets, `[step, node, channel]`."""
    return get_batch(model, data, **options).known[0].numpy()


@pytest.mark.parametrize("as_signal", [False, True])
@pytest.mark.parametrize(
    "rows", [[102], [102, 108], [100, 101, 102], [88, 95, 102], [0, 90, 109], [130, 140]]
)
def test_later_events_mark_own_rows(fit_saved, rows, as_signal):
    model = fit_saved(READINGS, NAMED_EVENTS)
    events = pd.DataFrame({"x": np.resize(["fair", "match"], len(rows))}, DAYS[rows])
    if as_signal:
        known = get_known(model, sg.read(READINGS[-20:], covariates=events, known="x"))
    else:
        known = get_known(model, READINGS[-20:], covariates=events)
    np.testing.assert_array_equal(known[:, 0, 1:].sum(1), np.isin(np.arange(100, 110), rows))


@pytest.mark.parametrize("history", [EMPTY_OR_ONE, EMPTY_OR_ONE.fillna(0)])
def test_list_continues_column_of_flags(fit_saved, history):
    readings = READINGS.join(history)
    model = fit_saved(readings)
    known = get_known(model, readings, covariates=pd.DataFrame({"x": 1}, DAYS[[102, 108]]))
    assert np.flatnonzero(known[:, 0, 0]).tolist() == [2, 8]
    with pytest.raises(DataError, match="'x' has no value from 2024-04-10"):
        model.predict(readings)


def test_later_list_keeps_earlier_events_and_replaces_future_ones(fit_saved):
    model = fit_saved(READINGS, pd.DataFrame({"x": 1}, DAYS[[3, 95, 101, 107]]))
    assert np.flatnonzero(get_known(model, READINGS)[:, 0, 0]).tolist() == [1, 7]
    batch = get_batch(model, READINGS, covariates=pd.DataFrame({"x": 1}, DAYS[[98, 104]]))
    assert np.flatnonzero(batch.x[0, :, 0, 1]).tolist() == [1, 4]
    assert np.flatnonzero(batch.known[0, :, 0, 0]).tolist() == [4]


def test_events_by_sensor_are_saved(fit_saved):
    readings = sg.read(READINGS).to_frame(long=True)
    events = pd.DataFrame({"time": DAYS[[3, 50, 97, 102]], "sensor": list("abba"), "x": 1})
    model = fit_saved(readings, events[:3], sensor="sensor")
    batch = get_batch(model, readings[::-1], covariates=events[3:])
    assert np.argwhere(batch.x[0, :, :, 1].numpy()).tolist() == [[3, 1]]
    assert np.argwhere(batch.known[0, :, :, 0].numpy()).tolist() == [[2, 0]]
    assert len(model.explain(readings[readings.sensor == "a"], covariates=events[3:])) == 10


@pytest.mark.parametrize("events", [NAMED_EVENTS, NAMED_EVENTS[:0]])
def test_list_without_later_rows_is_reported(fit_saved, events):
    model = fit_saved(READINGS, NAMED_EVENTS)
    with pytest.warns(DataWarning, match="'x' has no row after the last reading"):
        assert not get_known(model, READINGS, covariates=events)[..., 1:].any()
    confirmation = pd.DataFrame({"x": 0}, DAYS[[104]])
    assert not get_known(model, READINGS, covariates=confirmation)[..., 1:].any()


@pytest.mark.parametrize(("fitted_hour", "expected_count"), [(0, 24), (19, 1)])
def test_event_at_midnight_lasts_as_long_as_fitted_events(fit_saved, fitted_hour, expected_count):
    readings = make_wide_frame(np.ones(24 * 10))
    events = pd.DataFrame({"x": 1}, DAYS[[2, 7]] + pd.Timedelta(hours=fitted_hour))
    model = fit_saved(readings, events, horizon=30)
    known = get_known(model, readings, covariates=pd.DataFrame({"x": 1}, DAYS[[10]]))
    assert known.sum() == expected_count


@pytest.mark.parametrize("as_signal", [False, True])
def test_number_stays_number_in_sparse_table_of_flags(fit_saved, as_signal):
    model = fit_saved(READINGS, NUMBERS[:100] - 2)
    sparse = pd.DataFrame({"x": [1, 0, 1, 1]}, DAYS[[100, 103, 105, 109]])
    dense = sparse.reindex(DAYS[100:110]).ffill()
    data, options = READINGS, {"covariates": sparse}
    if as_signal:
        data, options = sg.read(READINGS, covariates=sparse, known="x"), {}
    with pytest.warns(DataWarning, match=r"x \(known number\) has no value at 6 of the 10 steps"):
        known = get_known(model, data, **options)
    np.testing.assert_array_equal(known, get_known(model, READINGS, covariates=dense))


def test_row_lasts_as_long_as_in_fitted_table(fit_saved):
    weekly_model = fit_saved(READINGS[:98], NUMBERS[:98:7], horizon=7)
    assert np.ptp(get_known(weekly_model, READINGS[:98], covariates=NUMBERS[98:99])) == 0
    with pytest.raises(DataError, match="'x' has no value from 2024-04-17"):
        fit_saved(READINGS, NUMBERS[:100]).predict(READINGS, covariates=NUMBERS[100:107:6])


@pytest.mark.parametrize("shift", [-365, -5, 5, 365])
@pytest.mark.parametrize("table", [NUMBERS, WEATHER, EMPTY_OR_ONE])
@pytest.mark.parametrize("as_column", [False, True])
def test_future_table_of_other_dates_is_rejected(fit_saved, table, shift, as_column):
    readings = READINGS.join(table) if as_column else READINGS
    model = fit_saved(readings, None if as_column else table[:100])
    assert len(model.predict(readings, covariates=table[100:110])) == 20
    with pytest.raises(DataError, match="'x'"):
        model.predict(readings, covariates=table[100:110].shift(shift, "D"))


def test_horizon_within_gap_of_table_is_rejected(fit_saved):
    model = fit_saved(READINGS, NUMBERS[:100])
    with pytest.raises(DataError, match="'x' has no value from 2024-04-10"):
        model.predict(READINGS, covariates=pd.concat([NUMBERS[:100], NUMBERS[465:475]]))


def test_sensor_with_future_rows_of_other_dates_is_named(fit_saved):
    table = sg.read(make_wide_frame(np.ones((110, 2)), "D")).to_frame(long=True)
    table["x"] = np.arange(220.0)
    table.loc[(table.index >= 200) & (table.sensor == "b"), "time"] += pd.Timedelta(days=365)
    model = fit_saved(table[:200], sensor="sensor")
    with pytest.raises(DataError, match="'x' has no value for 'b' from 2024-04-10"):
        model.predict(table[:200], covariates=table[200:].drop(columns="value"))


def test_backtest_reports_horizon_without_values(fit_saved):
    model = fit_saved(READINGS[:50], NUMBERS[:50])
    with pytest.warns(DataWarning, match="no value at 10 of the 10 steps after 2024-02-19"):
        model.backtest(READINGS, covariates=NUMBERS[70:100])


def test_case_and_spaces_of_label_do_not_matter(fit_saved):
    model = fit_saved(READINGS, WEATHER[:100])
    respelled = WEATHER.replace({"sun": " SUN", "rain": "Ra in"})
    np.testing.assert_array_equal(
        get_known(model, READINGS, covariates=respelled),
        get_known(model, READINGS, covariates=WEATHER),
    )


@pytest.mark.parametrize("is_in_fitted_table", [False, True])
def test_label_without_readings_is_named(fit_saved, is_in_fitted_table):
    weather = WEATHER.copy()
    weather.iloc[103] = "hail"
    model = fit_saved(READINGS, weather if is_in_fitted_table else weather[:100])
    options = {} if is_in_fitted_table else {"covariates": weather}
    with pytest.warns(DataWarning, match="'x' holds 'hail'.*'rain', 'sun'"):
        known = get_known(model, READINGS, **options)
    assert np.flatnonzero(known[:, 0].sum(1) == 0).tolist() == [3]
    model.predict(READINGS[:50], **options)  # the label is beyond this horizon


@pytest.mark.parametrize("label", ["007", "no", "5 km"])
def test_label_stays_label_in_signal_of_numerals(fit_saved, label):
    model = fit_saved(READINGS, pd.DataFrame({"x": [label, "a", "b", "c"] * 25}, DAYS[:100]))
    later = pd.DataFrame({"x": label}, DAYS[100:110])
    known = get_known(model, sg.read(READINGS, covariates=later, known="x"))
    np.testing.assert_array_equal(known, get_known(model, READINGS, covariates=later))
    assert known.sum() == 20


def test_unit_is_saved(fit_saved):
    model = fit_saved(READINGS, NUMBERS[:100].astype(str) + "℃")
    assert_forecasts_close(
        model.predict(READINGS, covariates=NUMBERS.astype(str) + " °C"),
        model.predict(READINGS, covariates=NUMBERS),
    )
    with pytest.raises(DataError, match="'x' is in ℉.*in ℃"):
        model.predict(READINGS, covariates=NUMBERS.astype(str) + "℉")
    with pytest.raises(SchemaMismatchError, match="must hold numbers.*'rain'"):
        model.predict(READINGS, covariates=WEATHER)


def test_static_labels_are_matched_and_named():
    readings = make_wide_frame(np.ones((30, 4)))
    static = pd.DataFrame({"sensor": list("abcd"), "road": ["main", "Main", "side", "main"]})
    model = fit_forecaster("last", readings, fit={"static": static})
    expected = model.batch(readings).static
    assert expected.tolist() == [[1, 0], [1, 0], [0, 1], [1, 0]]
    assert model.batch(readings, static=static.replace("side", "SIDE")).static.equal(expected)
    with pytest.warns(DataWarning, match="'road' holds 'lane'"):
        model.predict(readings, static=static.replace("side", "lane"))


def test_future_rows_with_only_empty_cells_have_no_event(fit_saved):
    model = fit_saved(READINGS, EMPTY_OR_ONE[:100], horizon=3)
    later = EMPTY_OR_ONE[100:103] * np.nan
    assert not get_known(model, READINGS, covariates=later).any()
    assert not get_known(model, sg.read(READINGS, covariates=later, known="x")).any()


def test_fit_reports_list_without_past_events(fit_saved):
    with pytest.warns(DataWarning, match="'x' has no event within the readings"):
        fit_saved(READINGS, NAMED_EVENTS.shift(365, "D"))
