import pytest
import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.transforms import Layout, Persistence, Season, SeasonalAverage, SeasonalLags, Window


@pytest.mark.parametrize("transform_class", [Season, SeasonalAverage, SeasonalLags, Persistence])
def test_missing_profile_error_names_transform(transform_class):
    transform = transform_class()
    transform.setup(Layout(2, ("flow",), window=6, context=28, recent=28, reach=3, slots=1))
    with pytest.raises(
        InvalidArgumentError, match=rf"Profile\(\) before {transform_class.__name__} "
    ):
        transform(Window.from_readings(torch.ones(1, 28, 2, 1), reach=3))
