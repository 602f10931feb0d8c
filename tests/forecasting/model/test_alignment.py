"""New data is read and aligned as the fitted data was."""

import json

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import DataError, SchemaMismatchError
from stgraph.forecasting.model.alignment import align_signal
from stgraph.forecasting.model.reading import read_signal
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.serialization.schema_codec import decode_schema, encode_schema
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame

COVARIATES = make_wide_frame(np.random.default_rng(0).normal(10, 5, 300)).set_axis(["temp"], axis=1)
SALES = make_wide_frame(100 + 4 * COVARIATES.temp[:200])
CONSTANT_FRAME = make_wide_frame(np.ones((30, 3)))
FIXED_OPTIONS = {
    "grid": pd.DataFrame({"sensor": list("abc"), "row": 0, "col": [0, 1, 2]}),
    "coordinates": pd.DataFrame({"sensor": list("abc"), "lat": 50.0, "lon": [0.1, 0.2, 0.3]}),
    "country": "GB",
}


def make_schema(source, **options):
    """Return the schema of `source` after a round trip through a model file's encoding."""
    signal = sg.read(source, **options)
    record, tensors = encode_schema(Schema.from_signal(signal, signal.sensors, signal.sensors))
    return decode_schema(json.loads(json.dumps(record)), tensors)


def align_data(schema, data, **options):
    return align_signal(schema, read_signal(schema, data, options))[0]


def make_hour_frame(month, zone):
    """Return two days whose readings are the local hour."""
    frame = make_wide_frame(np.zeros(48), start=f"2024-{month:02}-01", tz=zone)
    return frame.assign(a=frame.index.hour)


def assert_local_clock(schema, data, **options):
    signal = align_data(schema, data, **options)
    assert list(signal.times.hour) == signal.values.ravel().tolist()


@pytest.fixture(scope="module")
def sales_model():
    return fit_forecaster("linear", SALES, fit={"covariates": COVARIATES[:200], "known": "temp"})


def test_decimal_mark_and_day_order_are_kept(tmp_path):
    frame = make_wide_frame(1200.0 + np.arange(33), "D")
    lines = [f"{day:%d.%m.%Y};{value:,.0f}".replace(",", ".") for day, value in frame.a.items()]
    (tmp_path / "all.csv").write_text("\n".join(["Datum;a", lines[0] + ",5", *lines[1:]]))
    (tmp_path / "latest.csv").write_text("\n".join(["Datum;a", *lines[-2:]]))
    fit_forecaster("last", tmp_path / "all.csv", window=2).save(tmp_path / "model")
    forecast = sg.Forecaster.load(tmp_path / "model").predict(tmp_path / "latest.csv")
    assert forecast.time[0] == pd.Timestamp("2024-02-03")
    assert round(forecast.forecast[0]) == 1232
    (frame / 1000)[-2:].to_csv(tmp_path / "plain.csv")  # another separator keeps its own mark
    values = align_data(make_schema(tmp_path / "all.csv"), tmp_path / "plain.csv").values
    assert values[-1, 0, 0] == np.float32(1.232)


def test_hour_column_is_kept_for_single_row():
    frame = pd.DataFrame({"date": ["2024-01-01"] * 24, "hour": range(24), "a": 1.0})
    assert list(align_data(make_schema(frame), frame[-1:]).times) == [
        pd.Timestamp("2024-01-01 23:00")
    ]


def test_event_column_stays_events_in_table_without_any():
    frame = make_wide_frame(np.ones(9)).assign(event=["Fair"] + [None] * 8)
    (event,) = align_data(make_schema(frame, past="event"), frame.shift(20, "h")[-3:]).inputs
    assert [event.categories[int(code)] for code in event.values[:, 0]] == [""] * 3


def test_first_time_applies_only_to_fitted_data():
    schema = make_schema(np.ones((9, 2)), first_time="2024-01-01", freq="h")
    with pytest.raises(SchemaMismatchError, match="first_time="):
        align_data(schema, np.ones((4, 2)))
    times = align_data(schema, np.ones((4, 2)), first_time="2024-02-01").times
    assert times[-1] == pd.Timestamp("2024-02-01 03:00")


def test_absent_zero_applies_to_absent_sensor():
    table = pd.DataFrame({"step": [0, 1, 2, 4], "id": list("abaa"), "x": 1.0})
    schema = make_schema(table, sensor="id", absent="zero")
    signal, columns = align_signal(schema, read_signal(schema, table[2:], {}))
    assert signal.values[:, columns, 0].tolist() == [[1, 0], [0, 0], [1, 0]]


def test_future_input_is_completed_from_model(sales_model):
    schema = make_schema(SALES, covariates=COVARIATES[:200], known="temp")
    signal = align_data(schema, SALES[-20:], covariates=COVARIATES[200:203])
    np.testing.assert_allclose(signal.inputs[0].values, COVARIATES[180:203], rtol=1e-6)
    assert_forecasts_close(
        sales_model.predict(SALES, covariates=COVARIATES[200:203]),
        sales_model.predict(SALES, covariates=COVARIATES),
    )


def test_future_rows_keep_stored_past_input():
    covariates = COVARIATES.assign(rain=-COVARIATES.temp)
    schema = make_schema(SALES, covariates=covariates[:200], known="temp", past="rain")
    rain, _ = align_data(schema, SALES, covariates=covariates[200:]).inputs
    np.testing.assert_allclose(rain.values[:, 0], covariates.rain[:200], rtol=1e-6)


def test_future_events_keep_stored_events():
    events = pd.DataFrame({"fair": 1}, COVARIATES.index[[3, 50, 198, 201, 207, 208]])
    schema = make_schema(SALES, covariates=events[:3], known="fair")
    (fair,) = align_data(schema, SALES, covariates=events[3:]).inputs
    assert np.flatnonzero(fair.values).tolist() == [3, 50, 198, 201, 207, 208]


@pytest.mark.parametrize(
    ("readings", "covariates"),
    [
        (SALES, COVARIATES[250:260]),  # after the horizon
        (SALES, COVARIATES.shift(-1000, "h")),  # before the readings
        (SALES.shift(50, "h"), COVARIATES[250:260]),  # the stored values end too early
    ],
)
def test_covariates_for_other_dates_are_rejected(sales_model, readings, covariates):
    with pytest.raises(DataError, match="'temp'"):
        sales_model.predict(readings, covariates=covariates)


@pytest.mark.parametrize(("gap", "text"), [(np.s_[190:200], "window"), (np.s_[200:203], "on, and")])
def test_window_or_horizon_without_values_is_rejected(gap, text):
    options = {"covariates": COVARIATES[:100], "known": "temp"}
    covariates = COVARIATES.copy()
    covariates[gap] = np.nan
    long_model = fit_forecaster("last", SALES[:100], fit=options, window=11, horizon=4)
    assert len(long_model.predict(SALES[:200], covariates=covariates)) == 4
    short_model = fit_forecaster("last", SALES[:100], fit=options, window=6, horizon=3)
    with pytest.raises(DataError, match=f"'temp' has no value.*{text}"):
        short_model.predict(SALES[:200], covariates=covariates[:203])


@pytest.mark.parametrize("name", FIXED_OPTIONS)
def test_fixed_option_cannot_change_after_fit(name):
    value = FIXED_OPTIONS[name]
    changed = {name: "FR" if name == "country" else value.replace({"a": "c", "c": "a"})}
    schema = make_schema(CONSTANT_FRAME, **{name: value})
    assert align_data(schema, CONSTANT_FRAME, **{name: value}).sensors == list("abc")
    assert align_data(schema, sg.read(CONSTANT_FRAME, **changed)).sensors == list("abc")
    for fitted_schema in schema, make_schema(CONSTANT_FRAME):
        with pytest.raises(SchemaMismatchError, match=f"{name}=.*fit again"):
            align_data(fitted_schema, CONSTANT_FRAME, **changed)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Chicago", "Australia/Sydney"])
def test_winter_offset_is_not_taken_for_time_zone(tmp_path, zone):
    summer = make_hour_frame(7, zone)
    summer.to_csv(tmp_path / "summer.csv")
    make_hour_frame(1, zone).to_csv(tmp_path / "winter.csv")
    schema = make_schema(tmp_path / "winter.csv")
    for data in tmp_path / "summer.csv", summer, summer.tz_localize(None):
        assert_local_clock(schema, data)


@pytest.mark.parametrize(
    ("zone", "convert_fitted", "convert_later"),
    [
        ("Europe/Berlin", lambda x: x.tz_localize(None), lambda x: x.tz_convert("UTC")),
        ("Europe/Berlin", lambda x: x, lambda x: x.tz_convert("UTC")),
        ("Europe/London", lambda x: x, lambda x: x),
    ],
)
def test_ambiguous_clock_requires_tz(tmp_path, zone, convert_fitted, convert_later):
    convert_fitted(make_hour_frame(1, zone)).to_csv(tmp_path / "winter.csv")
    convert_later(make_hour_frame(7, zone)).to_csv(tmp_path / "summer.csv")
    schema = make_schema(tmp_path / "winter.csv")
    with pytest.raises(SchemaMismatchError, match="tz="):
        align_data(schema, tmp_path / "summer.csv")
    assert_local_clock(schema, tmp_path / "summer.csv", tz=zone)


def test_utc_data_is_converted_to_fitted_zone():
    schema = make_schema(make_hour_frame(1, "Asia/Tokyo"))
    assert_local_clock(schema, make_hour_frame(7, "Asia/Tokyo").tz_convert("UTC"))


@pytest.mark.parametrize(("count", "freq"), [(2 * 10**8, "s"), (10**7, "B"), (-1, "h"), (1.5, "h")])
def test_invalid_step_count_in_file_is_rejected(count, freq):
    record, tensors = encode_schema(make_schema(CONSTANT_FRAME))
    with pytest.raises(ValueError, match="steps"):
        decode_schema(record | {"step_count": count, "freq": freq}, tensors)
