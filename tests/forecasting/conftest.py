import pytest

from tests.helpers import fit_forecaster, simulate_city


@pytest.fixture(scope="session")
def city():
    return simulate_city()


@pytest.fixture(scope="session")
def city_model(city):
    """The default model with a horizon of one day, fitted on the first six weeks."""
    return fit_forecaster("atgraph", city[: 42 * 24], 60, horizon=24)
