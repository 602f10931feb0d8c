import numpy as np
import pytest

from tests.helpers import fit_forecaster, make_wide_frame

pytestmark = pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")

OPTIONS = {"every": "D", "groups": {"pair": ["a", "b"]}}
STEP_COUNT = 35 * 24 + 18


@pytest.fixture(scope="module")
def counts():
    profile = 100 + 80 * np.sin(2 * np.pi * np.arange(37 * 24) / 24)
    return make_wide_frame(np.random.default_rng(0).poisson(profile[:, None], (len(profile), 2)))


@pytest.fixture(scope="module")
def model(counts):
    return fit_forecaster("ha", counts[: 28 * 24], horizon=8)


@pytest.mark.parametrize(
    ("steps", "value"),
    [
        (slice(-5, -4), np.nan),
        (slice(-16, -4), np.nan),
        (slice(-100, None), np.nan),
        (slice(-12, -11), 2**32 - 1),
        (slice(-20, None), 0),
        (slice(-72, None), 0),
        (slice(-14, None), 171),
    ],
)
def test_missing_or_faulty_readings_count_at_their_expected_value(counts, model, steps, value):
    frame = counts[:STEP_COUNT].copy()
    expected = model.predict(frame, **OPTIONS).forecast.item()
    frame.iloc[steps, 0] = value
    assert model.predict(frame, **OPTIONS).forecast.item() == pytest.approx(expected, rel=0.03)


def test_absent_member_counts_for_the_whole_period(counts, model):
    total = model.predict(counts[:STEP_COUNT][["b"]], **OPTIONS).forecast.item()
    assert total == pytest.approx(2 * 24 * 100, rel=0.03)


def test_gap_follows_the_season_for_a_model_without_one(counts):
    frame = counts[:STEP_COUNT].copy()
    model = fit_forecaster("last", frame, horizon=24)
    expected = model.predict(frame, every="D").forecast[0]
    frame.iloc[-18:-2, 0] = np.nan
    noise = (16 * 130) ** 0.5  # of the sum of the hidden Poisson counts
    assert model.predict(frame, every="D").forecast[0] == pytest.approx(expected, abs=3 * noise)


def test_gap_follows_the_level_of_the_day(counts, model):
    frame = counts[:STEP_COUNT].copy()
    frame.iloc[-30:] *= 2
    expected = model.predict(frame, every="D").forecast[0]
    frame.iloc[-13:-10, 0] = np.nan
    assert model.predict(frame, every="D").forecast[0] == pytest.approx(expected, rel=0.03)


def test_gap_in_sparse_counts_is_not_zero():
    frame = make_wide_frame(np.random.default_rng(0).poisson(0.3, (STEP_COUNT + 4, 20)))
    model = fit_forecaster("last", frame, horizon=12)
    frame.iloc[-22:-2] = np.nan
    total = model.predict(frame, every="D", groups={"all": list(frame)}).forecast.item()
    assert total == pytest.approx(0.3 * 24 * 20, rel=0.25)


def test_closed_member_adds_its_readings_and_nothing_else(counts):
    frame = counts.assign(a=counts.a.where(counts.index.hour.isin(range(8, 14))))
    model = fit_forecaster("linear", frame[: 28 * 24], horizon=8)
    rows = model.backtest(frame, start=STEP_COUNT, stride=999, **OPTIONS)
    expected = frame[35 * 24 : 36 * 24].sum().sum()
    assert rows.actual.item() == pytest.approx(expected)
    assert rows.forecast.item() == pytest.approx(expected, rel=0.02)


def test_backtest_equals_predict_and_scores_no_estimate(counts, model):
    frame = counts.copy()
    frame.iloc[STEP_COUNT - 9 : STEP_COUNT - 6, 0] = np.nan
    frame.iloc[STEP_COUNT - 3 :, 1] = 0  # found to be stuck at one of the later origins
    rows = model.backtest(frame[: STEP_COUNT + 13], start=STEP_COUNT, **OPTIONS)
    expected = [
        model.predict(frame[: STEP_COUNT + offset], **OPTIONS).forecast.item()
        for offset in range(6)
    ]
    np.testing.assert_allclose(rows.forecast, expected, rtol=1e-4)
    assert rows.actual.isna().all()


@pytest.mark.parametrize("name", ["last", "ha"])
def test_week_that_began_before_table_has_total(counts, name):
    model = fit_forecaster(name, counts[: 28 * 24], horizon=2)
    total = model.predict(counts[: 35 * 24 - 2][-72:], every="W").forecast
    np.testing.assert_allclose(total, 7 * 24 * 100, rtol=0.1)


def test_counter_that_died_before_table_counts_at_expected_value(counts, model):
    total = model.predict(counts[:STEP_COUNT][-72:].assign(a=0.0), **OPTIONS)
    assert total.status.item() == "stuck"
    assert total.forecast.item() == pytest.approx(2 * 24 * 100, rel=0.03)


def test_table_that_starts_in_weekly_closure_is_not_stuck(counts):
    frame = counts.mul(counts.index.day_of_week < 5, axis=0)
    model = fit_forecaster("ha", frame[: 28 * 24])
    assert (model.predict(frame[33 * 24 : 35 * 24]).status == "ok").all()
