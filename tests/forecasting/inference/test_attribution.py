import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame


def test_contributions_sum_to_forecast(city, city_model):
    frame = city.assign(new=city.a)
    table = city_model.explain(frame)
    assert_forecasts_close(table.loc[:, :"status"], city_model.predict(frame))
    assert list(table.loc[:, "usual":]) == ["usual", "recent", "neighbours"]
    np.testing.assert_allclose(table.loc[:, "usual":].sum(axis=1), table.forecast, rtol=1e-4)


def test_surge_of_sensor_is_attributed_to_recent(city, city_model):
    frame = city.copy()
    frame.iloc[-8:, 7] *= 2
    normal = city_model.explain(city).query("sensor == 'h'").iloc[0]
    surge = city_model.explain(frame).query("sensor == 'h'").iloc[0]
    assert surge.usual == pytest.approx(normal.usual, rel=1e-3)
    assert surge.recent - normal.recent == pytest.approx(surge.forecast - normal.forecast, rel=0.2)
    assert surge.recent > 0.3 * surge.usual


@pytest.mark.slow
def test_effect_of_leading_sensor_is_attributed_to_neighbors():
    values = np.random.default_rng(0).normal(size=(3000, 2))
    values[-1, 0] = 2
    values[1:, 1] = values[:-1, 0]
    frame = make_wide_frame(10 + values)
    follower = fit_forecaster("lstnet", frame, 300, horizon=1).explain(frame).iloc[1]
    assert follower.neighbours > 1
    assert abs(follower.recent) < 0.5


def test_unused_information_has_zero_contribution(city):
    assert not fit_forecaster("ha", city).explain(city)[["recent", "neighbours"]].any(axis=None)
    assert not fit_forecaster("linear", city).explain(city).neighbours.any()


def test_each_input_has_own_contribution():
    rng = np.random.default_rng(0)
    inputs = make_wide_frame(rng.normal(size=(603, 1))).set_axis(["temp"], axis=1)
    inputs["usual"] = rng.choice(["dry", "dry", "dry", "rain"], 603)
    inputs.iloc[-3:] = pd.DataFrame({"temp": [2.0, 0, -1], "usual": ["dry", "rain", "dry"]})
    frame = make_wide_frame(100 + 5 * inputs.temp - 20 * (inputs.usual == "rain"))[:600]
    model = fit_forecaster("linear", frame, fit={"covariates": inputs, "known": list(inputs)})
    table = model.explain(frame)
    np.testing.assert_allclose(table[["temp", "input usual"]], [[10, 0], [0, -20], [-5, 0]], atol=1)
    np.testing.assert_allclose(table.usual, 100, atol=1)


def test_plot_shows_deviation_and_contributions(city, city_model):
    table = city_model.explain(city).assign(
        usual=100.0, recent=30.0, neighbours=-5.0, forecast=125.0
    )
    ax = sg.plot.explanation(table.assign(**{"$x$": 0.0}), "c")
    assert ax.get_title("left") == "c: 25% above the usual"
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels[2] == "its own recent readings: +30 on average"
    assert labels[4].startswith(r"\$x\$")
    assert [bar.get_y() + bar.get_height() for bar in ax.patches[:48:24]] == [130, 95]


def test_level_that_lasted_for_weeks_is_attributed_to_usual(city, city_model):
    frame = city.copy()
    frame.iloc[-40 * 24 :, 7] *= 3
    before, after = (
        city_model.explain(x).query("sensor == 'h'").usual.sum() for x in (city, frame)
    )
    assert after / before == pytest.approx(3, rel=0.1)


def fit_profile_model(frame, **read_options):
    """Fit a model whose forecast is the profile with the effects."""
    names = "KnownEffects", "CalendarEffects", "Profile", "FillGaps"
    transforms = [getattr(sg.transforms, name)() for name in names]
    options = {"validation": 0} | read_options
    return fit_forecaster("linear", frame, fit=options, transforms=transforms, horizon=2)


@pytest.mark.parametrize(("freq", "expected"), [("D", [-700, 0]), ("4h", [-700, -700])])
def test_holiday_has_own_contribution(freq, expected):
    """The second case starts during the bank holiday of 27 May."""
    times = pd.date_range("2024-01-01", "2024-05-27 08:00", freq=freq)[:-1]
    holidays = pd.to_datetime(
        ["2024-01-01", "2024-03-29", "2024-04-01", "2024-05-06", "2024-05-27"]
    )
    is_day_off = times.normalize().isin(holidays) | (times.day_of_week > 4)
    frame = make_wide_frame(np.where(is_day_off, 300, 1000), freq)
    model = fit_profile_model(frame, country="GB")
    table = model.explain(frame)
    np.testing.assert_allclose(table.holiday, expected, atol=5)
    np.testing.assert_allclose(table.usual, 1000, atol=5)
    assert not model.explain(frame[:"2024-05-20"]).holiday.any()


def test_date_and_lagged_input_have_own_contributions():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", "2024-11-01")
    inputs = pd.DataFrame({"offer": (rng.random(len(days)) < 0.2) * 1}, days)
    inputs.iloc[-4:, 0] = [1, 0, 0, 0]
    values = np.where(days.day == 1, 200, 100) + 50 * np.roll(inputs.offer, 2)
    frame = make_wide_frame(values + rng.normal(size=len(days)), "D")[:-2]
    table = fit_profile_model(frame, covariates=inputs, known="offer").explain(frame)
    expected = [[100, 0, 50], [100, 100, 0]]
    np.testing.assert_allclose(table[["usual", "date", "offer"]], expected, atol=3)
