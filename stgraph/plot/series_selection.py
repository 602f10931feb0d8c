"""Selection of one series from a forecast table."""

import pandas as pd

from stgraph.utils.identifiers import normalize_id
from stgraph.utils.validation import check_choice


def select_series(
    table: pd.DataFrame, sensor: str | int | None, variable: str | None
) -> tuple[pd.DataFrame, str, str]:
    """Return the rows, sensor and variable of one series. `None` selects the first in `table`."""
    table = table.astype({"sensor": "str"})
    sensor_id = table.sensor.iloc[0] if sensor is None else normalize_id(sensor)
    variable_name = variable or table.variable.iloc[0]
    check_choice("sensor", sensor_id, list(table.sensor.unique()))
    check_choice("variable", variable_name, list(table.variable.unique()))
    row_mask = (table.sensor == sensor_id) & (table.variable == variable_name)
    return table[row_mask], sensor_id, variable_name
