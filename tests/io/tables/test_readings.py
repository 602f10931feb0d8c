import numpy as np
import pandas as pd

import stgraph as sg


def test_absent_zero_fills_omitted_rows_but_not_empty_cells():
    frame = pd.DataFrame({"step": [0, 0, 1, 3], "id": list("abab"), "x": [1, 2, np.nan, 4]})
    values = sg.read(frame, sensor="id", absent="zero").values[..., 0]
    np.testing.assert_array_equal(values, [[1, 2], [np.nan, 0], [0, 0], [0, 4]])
