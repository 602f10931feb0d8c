import numpy as np
import pytest

import stgraph as sg
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame

GROUPS = {"pair": ["g", "h"], "all": list("abcdefgh")}


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_interval_width_follows_error_correlation(correlation):
    rng = np.random.default_rng(0)
    shared_noise = correlation**0.5 * rng.normal(size=(3000, 1))
    noise = shared_noise + (1 - correlation) ** 0.5 * rng.normal(size=(3000, 16))
    frame = make_wide_frame(100 + noise)
    model = fit_forecaster("ha", frame[:2000], horizon=4)
    rows = model.backtest(frame, stride=4, level=90, groups={"all": list(frame)}, every="4h")
    deviation = np.sqrt(4 * (16**2 * correlation + 16 * (1 - correlation)))
    deviation *= np.sqrt(1 + 1 / 10)  # the average of ten weeks has an error too
    assert (rows.upper_90 - rows.lower_90).mean() == pytest.approx(2 * 1.645 * deviation, rel=0.2)
    assert 84 < 100 * rows.actual.between(rows.lower_90, rows.upper_90).mean() < 96


def test_daily_totals_match_readings(city, city_model):
    options = {"level": 90, "groups": GROUPS, "every": "D"}
    rows = city_model.backtest(city, stride=24, **options)
    pair = rows.query("sensor == 'pair'").set_index("time")
    np.testing.assert_allclose(pair.actual, (city.g + city.h).resample("D").sum()[42:], rtol=1e-5)
    scores = city_model.evaluate(city, stride=24, by="sensor", **options)
    assert scores.mae["pair"] == pytest.approx((pair.forecast - pair.actual).abs().mean(), rel=1e-4)
    assert_forecasts_close(rows[:2], city_model.predict(city[: 42 * 24], **options))


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_total_of_sparse_counts_is_not_sum_of_medians(rate):
    frame = make_wide_frame(np.random.default_rng(0).poisson(rate, (24 * 40, 10)))
    model = fit_forecaster("atgraph", frame, 40, horizon=24)
    assert model.predict(frame).forecast.sum() < 0.4 * 240 * rate
    total = model.predict(frame, groups={"all": list(frame)}, every="D")
    assert total.forecast.item() == pytest.approx(240 * rate, rel=0.25)


def test_current_day_includes_readings_and_incomplete_day_is_omitted(city, city_model):
    rows = city_model.predict(city[:-2], level=90, every="D")
    assert set(rows.time) == {city.index[-24]}
    assert set(rows.step) == {1}
    np.testing.assert_allclose(rows.forecast, city[-24:].sum(), rtol=0.02)


def test_steps_before_table_count_at_expected_value_and_widen_interval(city, city_model):
    complete, partial = (
        city_model.predict(city[start:-2], level=90, every="D") for start in (-24, -14)
    )
    np.testing.assert_allclose(partial.forecast, city[-24:].sum(), rtol=0.1)
    widths = [rows.upper_90 - rows.lower_90 for rows in (complete, partial)]
    assert (widths[1] > 1.5 * widths[0]).all()


def test_daylight_saving_day_has_23_hours():
    frame = make_wide_frame(np.ones(24 * 30), start="2024-03-01", tz="Europe/Berlin")
    rows = fit_forecaster("last", frame, horizon=48).predict(frame, every="D")
    assert rows.forecast.tolist() == pytest.approx([23, 24])


def test_gap_affects_only_totals_that_contain_it(city, city_model):
    frame = city.copy()
    frame.iloc[43 * 24 + 5, 0] = np.nan
    rows = city_model.backtest(frame[: 45 * 24], stride=24, groups=GROUPS, every="D")
    assert rows.actual.isna().tolist() == [False, False, False, True, False, False]


def test_group_includes_absent_and_unseen_members(city, city_model):
    def predict_totals(frame, groups):
        return city_model.predict(frame, groups=groups, every="D").forecast

    expected = predict_totals(city, GROUPS)
    np.testing.assert_allclose(predict_totals(city.drop(columns="h"), GROUPS), expected, rtol=0.15)
    with_unseen = predict_totals(city.assign(x=city.h), {"pair": ["g", "x"]})
    np.testing.assert_allclose(with_unseen, expected[0], rtol=0.15)


def test_totals_of_means_add_up(city):
    model = fit_forecaster("mlp", city, loss="mse")
    total = model.predict(city, level=50, groups={"all": list(city)})
    np.testing.assert_allclose(
        total.forecast, model.predict(city).groupby("step").forecast.sum(), 1e-5
    )
    assert total.forecast.between(total.lower_50, total.upper_50).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["a"]}, "maps names"),
        ({"groups": {"g": []}}, "no sensors"),
        ({"groups": {"g": ["a", "zz"]}}, "Unknown sensor 'zz'"),
        ({"every": "W"}, "longer horizon"),
        ({"every": "90min"}, "multiple"),
    ],
)
def test_invalid_options_are_named(city, city_model, options, message):
    with pytest.raises(sg.exceptions.StgraphError, match=message):
        city_model.predict(city[:-50], **options)


@pytest.mark.parametrize("every", ["W", "7D"])
def test_weeks_start_on_monday_for_any_first_row(city, city_model, every):
    assert city.index[-168].day_name() == "Monday"
    for first_step in 0, 24:
        totals = city_model.predict(city[first_step:-5], every=every)
        assert set(totals.time) == {city.index[-168]}
    assert len(sg.plot.forecast(totals, sg.read(city)).lines) == 1


def test_bounds_beyond_most_extreme_path_keep_widening(city, city_model):
    rows = city_model.predict(city, level=[99.9, 99.99], groups=GROUPS, every="D")
    widths = [rows[f"upper_{level}"] - rows[f"lower_{level}"] for level in (99.9, 99.99)]
    np.testing.assert_allclose(widths[1] / widths[0], 3.891 / 3.291, rtol=0.01)
