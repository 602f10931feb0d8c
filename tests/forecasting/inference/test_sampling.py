import numpy as np
import pytest

import stgraph as sg
from tests.helpers import fit_forecaster


@pytest.mark.parametrize("name", ["rgst", "deepar"])
def test_network_samples_vary_and_are_seeded(traffic, name):
    model = fit_forecaster(name, traffic)
    samples = model.sample(traffic, 5)
    assert samples.equals(model.sample(traffic, 5))
    assert samples["sample"].nunique() == 5
    assert (samples.groupby(["sensor", "step"]).forecast.std() > 0).all()


def test_samples_match_intervals_and_survive_file(city, city_model, tmp_path):
    samples = city_model.sample(city[-12:], 600)
    forecast = city_model.predict(city[-12:], level=90)
    bounds = (np.tile(forecast[column], 600) for column in ("lower_90", "upper_90"))
    assert 0.84 < samples.forecast.between(*bounds).mean() < 0.96
    assert samples.forecast.astype("f8").groupby(samples["sample"]).sum().is_unique
    city_model.save(tmp_path / "model")
    assert sg.Forecaster.load(tmp_path / "model").sample(city[-12:], 600).equals(samples)
    assert not city_model.sample(city[-12:], 600, seed=1).equals(samples)


def test_residuals_come_from_data_if_none_are_stored(city):
    model = fit_forecaster("last", city, fit={"validation": 0})
    deviations = model.sample(city).groupby(["sensor", "step"]).forecast.std()
    assert deviations["h", 1] == pytest.approx(city.h.diff().std(), rel=0.3)
    with pytest.raises(sg.exceptions.InsufficientDataError, match="needs 40 steps"):
        model.sample(city[-12:])


def test_count_above_size_limit_is_rejected(city, city_model):
    with pytest.raises(sg.exceptions.SizeLimitError, match="count=1,000,000,000.*count=260,416"):
        city_model.sample(city, 10**9)


def test_unseen_sensors_alone_have_samples_and_totals_of_usual_spread(city, city_model):
    def compute_spreads(frame):
        totals = city_model.predict(frame, every="D", level=90)
        deviations = city_model.sample(frame).groupby(["sensor", "step"]).forecast.std()
        return (totals.upper_90 - totals.lower_90).mean(), deviations.mean()

    with pytest.warns(sg.exceptions.DataWarning):
        spreads = compute_spreads(city.add_prefix("new_"))
    assert spreads == pytest.approx(compute_spreads(city), rel=0.3)
