import numpy as np

import stgraph as sg


def test_grid_draws_readings_of_one_step(traffic):
    image = sg.plot.grid(traffic, 5).images[0].get_array()
    np.testing.assert_array_equal(image.filled(np.nan).ravel(), traffic.values[5].ravel())
