"""Tables with one column per date, month or time of day."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal
from tests.io.sample_data import DAILY_FRAME, HOURLY_FRAME


def pivot_by_hour(format_hour):
    """Return `HOURLY_FRAME` with one row per site and date, and one column per hour."""
    long_frame = HOURLY_FRAME.melt(var_name="site", ignore_index=False)
    times = long_frame.index
    long_frame = long_frame.assign(date=times.strftime("%Y-%m-%d"), hour=times.hour)
    frame = long_frame.pivot(index=["site", "date"], columns="hour", values="value")
    return frame.rename(columns=format_hour)


def format_12_hour_range(hour):
    end = (hour + 1) % 24
    return f"{hour % 12 or 12}:00-{end % 12 or 12}:00{'AP'[end // 12]}M"


@pytest.mark.parametrize("date_format", ["%m/%d/%y", "%Y-%m-%d", "%Y%m%d", "%d %b %Y"])
@pytest.mark.parametrize("options", [{}, {"sensor": "region"}])
def test_date_columns_are_melted(read_csv, date_format, options):
    frame = DAILY_FRAME.set_axis(DAILY_FRAME.index.strftime(date_format)).T.rename_axis("region")
    frame.insert(0, "Lat", [1.5, 2.5, 3.5])
    signal = read_csv(frame.to_csv(), **options)
    assert_signals_equal(signal, sg.read(DAILY_FRAME))
    assert_signals_equal(sg.read(frame.reset_index(), **options), sg.read(DAILY_FRAME))
    assert "Left out: the columns 'Lat'" in str(signal.summary())


def test_transposed_frame_and_worksheet_are_melted(tmp_path):
    DAILY_FRAME.T.to_excel(tmp_path / "a.xlsx")
    for source in DAILY_FRAME.T, tmp_path / "a.xlsx":
        assert_signals_equal(sg.read(source), sg.read(DAILY_FRAME))


def test_year_columns_are_melted(read_csv):
    signal = read_csv(["Country,Code,2019,2020,2021", "Chad,TCD,1,2,3", "Peru,PER,4,,6"])
    assert signal.sensors == ["Chad", "Peru"]
    assert list(signal.times) == [2019, 2020, 2021]
    np.testing.assert_array_equal(signal.values[:, 1, 0], [4, np.nan, 6])


@pytest.mark.parametrize("template", ["{}", "{}年", "{}年度", "FY{}", "{0} [YR{0}]"])
def test_year_labels_are_parsed_in_header_and_in_column(read_csv, template):
    years = [template.format(year) for year in (2021, 2020, 2019)]
    by_column = read_csv([f"地区,{','.join(years)}", "北京,3,2,1", "天津,6,5,4"])
    rows = [f"{year},{3 - index},{6 - index}" for index, year in enumerate(years)]
    assert list(by_column.times) == [2019, 2020, 2021]
    assert_signals_equal(read_csv(["年份,北京,天津", *rows]), by_column)


@pytest.mark.parametrize("note", ["Source: census", "数据来源：统计局", "* provisional"])
def test_note_below_year_columns_is_not_sensor(read_csv, note):
    signal = read_csv(["region,2019,2020,2021", "north,1,2,3", "south,,,", note])
    assert signal.sensors == ["north", "south"]


def test_date_columns_without_ids_ask_for_sensor_column(read_csv):
    with pytest.raises(sg.exceptions.AmbiguousFormatError, match="sensor="):
        read_csv([",2024-01-01,2024-01-02,2024-01-03", ",1,2,3", ",4,5,6"])


def test_month_columns_are_melted(read_csv):
    months = pd.date_range("2020-01", periods=24, freq="MS")
    years = pd.Index([2020, 2021], name="Year")
    frame = pd.DataFrame(np.arange(24).reshape(2, 12), years, months[:12].strftime("%b"))
    signal = read_csv(frame.assign(Annual=0).to_csv())
    assert list(signal.times) == list(months)
    assert signal.values.ravel().tolist() == list(range(24))


@pytest.mark.parametrize(
    "format_hour",
    [
        "{:02}:00".format,
        "h{}".format,
        "Hour {}".format,
        lambda hour: f"{hour}-{hour + 1}",
        lambda hour: f"{hour % 12 or 12} {'AP'[hour // 12]}M",
        format_12_hour_range,
    ],
)
@pytest.mark.parametrize("options", [{}, {"sensor": "site"}])
def test_time_of_day_columns_are_melted(read_csv, format_hour, options):
    text = pivot_by_hour(format_hour).assign(Total=1).to_csv()
    assert_signals_equal(read_csv(text, **options), sg.read(HOURLY_FRAME))


def test_total_row_below_time_of_day_columns_is_dropped(read_csv):
    frame = pivot_by_hour("{:02}:00".format)
    text = f"{frame.to_csv()}Total,,{','.join(map(str, frame.sum()))}"
    assert_signals_equal(read_csv(text), sg.read(HOURLY_FRAME))


def test_24_integer_columns_require_columns_option(read_csv):
    text = pivot_by_hour(str).loc["a"].to_csv()
    with pytest.raises(
        sg.exceptions.AmbiguousFormatError, match="columns='times' or columns='sensors'"
    ):
        read_csv(text)
    assert read_csv(text, columns="times").values.ravel().tolist() == list(HOURLY_FRAME.a)
    assert read_csv(text, columns="sensors").values.shape == (3, 24, 1)


def test_24_integer_columns_are_hours_with_sensor_option(read_csv):
    signal = read_csv(pivot_by_hour(str).to_csv(), sensor="site")
    assert_signals_equal(signal, sg.read(HOURLY_FRAME))


def test_24_integer_columns_are_sensors_with_time_index():
    assert len(sg.read(pd.DataFrame(np.ones((15, 24)), DAILY_FRAME.index)).sensors) == 24
