import pytest

from tests.helpers import fit_forecaster, simulate_city


@pytest.fixture(scope="session")
def city():
    return simulate_city()


@pytest.fixture(scope="session")
def city_model(city):
    """The default model, fitted on six weeks. Only its transforms are used, so it barely trains."""
    return fit_forecaster("atgraph", city[: 42 * 24], horizon=24)
