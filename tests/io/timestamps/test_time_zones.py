import datetime

import dateutil.tz
import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import AmbiguousFormatError
from tests.helpers import fit_forecaster, make_wide_frame
from tests.io.timestamps.assertions import assert_times_equal

DST_START = "2024-03-31"
DST_END = "2024-10-27"


def make_naive_berlin_frame(start):
    return make_wide_frame(np.arange(8), start=start, tz="Europe/Berlin").tz_localize(None)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "America/Santiago"])
@pytest.mark.parametrize("time_format", [None, "%d/%m/%Y %H:%M%z", "%Y%m%dT%H%M%z"])
def test_varying_offsets_preserve_local_time(tmp_path, zone, time_format):
    frame = make_wide_frame(np.arange(1500), start="2024-03-01", tz=zone)
    frame.to_csv(tmp_path / "table.csv", date_format=time_format)
    times = sg.read(tmp_path / "table.csv").times
    assert (times == frame.index).all()
    assert (times.hour == frame.index.hour).all()


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M %Z", "%a %b %d %H:%M:%S %Z %Y"])
def test_zone_abbreviations_are_parsed(read_timestamps, time_format):
    times = pd.date_range("2024-11-02", periods=60, freq="h", tz="America/New_York")
    assert_times_equal(read_timestamps("time", times.strftime(time_format)), times)


def test_offsets_without_seconds_are_not_parsed_as_ranges(read_timestamps):
    times = pd.date_range("2024-11-02", periods=60, freq="h", tz="America/New_York")
    timestamps = [time.isoformat(" ", "minutes") for time in times]
    assert_times_equal(read_timestamps("time", timestamps), times)


def test_zone_is_preserved_across_both_dst_transitions(tmp_path):
    frame = make_wide_frame(np.zeros(5500), start="2024-03-25", tz="Europe/Berlin")
    frame["a"] = frame.index.hour
    signal = sg.Signal.from_frame(frame)
    assert len(signal) == 5500
    assert not np.isnan(signal.values).any()

    fit_forecaster("ha", frame).save(tmp_path / "model")
    frame.to_csv(tmp_path / "offsets.csv")
    for data in frame, tmp_path / "offsets.csv":
        forecast = sg.Forecaster.load(tmp_path / "model").predict(data)
        assert str(forecast.time.dt.tz) == "Europe/Berlin"
        assert list(forecast.forecast) == list(forecast.time.dt.hour)


def test_skipped_hour_is_missing_without_tz():
    signal = sg.Signal.from_frame(make_naive_berlin_frame(DST_START))
    assert np.isnan(signal.values[:, 0, 0]).tolist().index(True) == 2


def test_repeated_hour_requires_tz():
    with pytest.raises(AmbiguousFormatError, match="2024-10-27 02:00.*tz="):
        sg.Signal.from_frame(make_naive_berlin_frame(DST_END))


@pytest.mark.parametrize(("start", "row_step"), [(DST_START, 1), (DST_END, 1), (DST_END, -1)])
def test_tz_localizes_dst_transitions(start, row_step):
    frame = make_naive_berlin_frame(start)[::row_step]
    signal = sg.Signal.from_frame(frame, tz="Europe/Berlin")
    assert signal.values.ravel().tolist() == list(range(8))


@pytest.mark.parametrize("freq", ["D", "B", "MS", "BME"])
def test_zone_aware_dates_round_trip_through_csv(freq, tmp_path):
    frame = make_wide_frame(np.arange(100), freq, tz="Europe/Berlin")
    path = tmp_path / "table.csv"
    frame.to_csv(path)
    model = fit_forecaster("last", frame)
    assert list(sg.read(path).times) == list(frame.index.tz_localize(None))
    pd.testing.assert_frame_equal(model.predict(path), model.predict(frame))


@pytest.mark.parametrize("name", ["time", "Time (UTC)"])
def test_implicit_utc_is_converted_to_tz(read_timestamps, name):
    times = pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin", unit="s")
    cells = times.asi8 if name == "time" else times.tz_convert(None)
    assert_times_equal(read_timestamps(name, cells, tz="Europe/Berlin"), times)


def test_index_of_unix_times_is_converted_to_tz():
    frame = make_wide_frame(np.arange(9) + 0.5, tz="Europe/Berlin")
    signal = sg.read(frame.set_axis(frame.index.as_unit("s").asi8), tz="Europe/Berlin")
    assert_times_equal(signal, frame.index)


def test_unix_times_are_utc_for_fitted_model():
    frame = make_wide_frame(np.arange(48), tz="Asia/Tokyo")
    unix_table = pd.DataFrame({"time": frame.index.as_unit("s").asi8, "a": frame.a.to_numpy()})
    assert fit_forecaster("last", unix_table).predict(frame).time[0].hour == 15
    assert fit_forecaster("last", frame).predict(unix_table).time[0].hour == 0
    with pytest.raises(sg.exceptions.SchemaMismatchError, match="tz="):
        fit_forecaster("last", frame.tz_localize(None)).predict(unix_table)


@pytest.mark.parametrize(
    "zone",
    [
        dateutil.tz.tzoffset("BRT", -10800),
        datetime.timezone(datetime.timedelta(hours=1), "CET"),
        dateutil.tz.gettz("Europe/Berlin"),
        dateutil.tz.tzutc(),
    ],
)
@pytest.mark.parametrize("is_option", [False, True])
def test_any_tzinfo_survives_model_file(tmp_path, zone, is_option):
    frame = make_wide_frame(np.arange(48), start="2024-06-01", tz=zone)
    data = frame.tz_localize(None) if is_option else frame
    fit_forecaster("last", data, fit={"tz": zone} if is_option else {}).save(tmp_path / "model")
    time = sg.Forecaster.load(tmp_path / "model").predict(data).time[0]
    assert time.isoformat() == pd.Timestamp("2024-06-03", tz=zone).isoformat()
