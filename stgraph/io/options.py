"""The options that assign roles to a table's columns and define its time grid."""

import dataclasses
import datetime
import numbers
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from stgraph.exceptions import InvalidArgumentError
from stgraph.io.files import FileOptions
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.timestamps.time_zones import format_zone
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.time_grid import format_freq, parse_freq
from stgraph.utils.validation import check_choice, to_list

_COLUMN_ROLES = ("time", "sensor", "targets", "past", "known")
_INFERRED_FIELDS = ("inferred", "inferred_for_covariates")
_OPTION_CHOICES: dict[str, tuple[str | None, ...]] = {
    "absent": ("missing", "zero"),
    "stuck": ("keep", "missing"),
    "columns": (None, "sensors", "times"),
    "decimal": (None, ".", ","),
    "duplicates": (None, "mean", "sum", "first", "last", "min", "max"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    """The options of `read` and `Signal.from_frame`, in addition to those of `FileOptions`.

    Pass them as keywords. A fitted model stores them, except `first_time` and `skip_rows`, and
    applies them to new data.

    Attributes:
        time: The timestamp column, a date and a time-of-day column, or components such as the year
            and the month. By default they are inferred from the column names and values. If there
            are none, the rows are numbered steps.
        sensor: The column or columns that identify the sensor, in a long table.
        targets: The columns to forecast. The default is all columns without another role.
        past: The covariates that are known up to the forecast origin. A text column is categorical.
        known: The covariates that are also known for future steps.
        freq: The frequency, such as `"5min"`. If set, each timestamp is rounded to the nearest
            step. With `duplicates`, finer or irregular rows are aggregated to calendar periods.
        first_time: The timestamp of the first row, for a table without timestamps. Requires `freq`.
        tz: The time zone of local timestamps. Others, such as Unix times, are converted to it.
        country: A country code such as `"GB"` or `"US-CA"`, which selects the public holidays.
        missing_value: One or more numbers or strings that mark a missing value. In a covariate, 0
            is always a valid value.
        absent: The value of a row that the table omits: `"missing"` or `"zero"`.
        stuck: `"missing"` masks runs of equal readings that are implausible for their sensor and
            their time of the week. The default is `"keep"`.
        dayfirst: Whether the day precedes the month, so that `01/02/2024` is in February.
        time_format: The format of the timestamps, in `strptime` codes.
        columns: Whether the numeric columns are `"sensors"` or `"times"`, if their names are
            ambiguous.
        skip_rows: The rows to drop, numbered as in error messages.
        duplicates: The aggregation of different values for one timestamp and sensor: `"mean"`,
            `"sum"`, `"first"`, `"last"`, `"min"` or `"max"`. By default they raise an error.

    Examples:
        >>> frame = pd.DataFrame(
        ...     {
        ...         "date": ["2024-01-01", "2024-01-01", "2024-01-02"],
        ...         "site": ["north", "south", "north"],
        ...         "flow": [3, 4, -999],
        ...     }
        ... )
        >>> signal = sg.read(frame, sensor="site", missing_value=-999, absent="zero")
        >>> signal.values[:, :, 0].tolist()
        [[3.0, 4.0], [nan, 0.0]]
    """

    time: Sequence[str] = ()
    sensor: Sequence[str] = ()
    targets: Sequence[str] = ()
    past: Sequence[str] = ()
    known: Sequence[str] = ()
    freq: str | int | None = None
    first_time: str | None = None
    tz: str | None = None
    country: str | None = None
    missing_value: Sequence[float | str] = ()
    absent: str = "missing"
    stuck: str = "keep"
    dayfirst: bool | None = None
    time_format: str | None = None
    columns: str | None = None
    skip_rows: Sequence[int] = ()
    duplicates: str | None = None
    inferred_for_covariates: InferredFormat = dataclasses.field(default_factory=InferredFormat)

    @classmethod
    def of(cls, **keywords: Any) -> "ReadOptions":
        """Validate keyword arguments, and normalize them to JSON-serializable values.

        Args:
            **keywords: The options. `None` selects an option's default.

        Returns:
            The normalized options.

        Raises:
            InvalidArgumentError: If a name or a value is invalid, or a column has two roles.

        Examples:
            >>> from stgraph.io.options import ReadOptions
            >>> ReadOptions.of(sensor="site", missing_value=-999).missing_value
            (-999.0,)
        """
        options = cls(**_normalize_keywords(keywords))
        for name, choices in _OPTION_CHOICES.items():
            check_choice(name, getattr(options, name), choices)
        columns = [column for role in _COLUMN_ROLES for column in getattr(options, role)]
        if repeated_columns := [column for column in columns if columns.count(column) > 1]:
            raise InvalidArgumentError(
                f"Column {repeated_columns[0]!r} is named twice among the options "
                f"{', '.join(_COLUMN_ROLES)}. A column can have only one role."
            )
        return options

    @property
    def absent_is_zero(self) -> bool:
        """Whether a sensor without any row is 0 at every step, which requires a long table."""
        return self.absent == "zero" and bool(self.sensor)

    @property
    def selects_columns(self) -> bool:
        """Whether only the columns that the options name are read."""
        return bool(self.targets)

    def to_dict(self) -> dict[str, Any]:
        """Return the options as a JSON-serializable dictionary, which `of` accepts as keywords."""
        return dataclasses.asdict(self)


READ_KEYWORDS = [
    field.name for field in dataclasses.fields(ReadOptions) if field.name not in _INFERRED_FIELDS
]
READ_KEYWORDS += ["graph", "grid", "coordinates", "static", "covariates"]


def _normalize_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in keywords.items():
        if name in _INFERRED_FIELDS:
            value = value if isinstance(value, InferredFormat) else InferredFormat.from_dict(value)
        else:
            check_choice("option", name, READ_KEYWORDS)
        if value is not None:
            fields[name] = value
    for role in _COLUMN_ROLES:
        fields[role] = tuple(map(normalize_id, to_list(fields.get(role))))
    markers = [marker for marker in to_list(fields.get("missing_value")) if not pd.isna(marker)]
    fields["missing_value"] = tuple(map(_normalize_marker, markers))
    if "freq" in fields:
        fields["freq"] = format_freq(parse_freq(fields["freq"]))
    if (zone := fields.get("tz", getattr(fields.get("first_time"), "tzinfo", None))) is not None:
        fields["tz"] = format_zone(zone) if isinstance(zone, datetime.tzinfo) else str(zone)
    if "first_time" in fields:
        fields["first_time"] = _normalize_first_time(fields["first_time"])
    fields["skip_rows"] = tuple(map(int, to_list(fields.get("skip_rows"))))
    return fields


def _normalize_marker(marker: Any) -> float | str:
    try:
        return float(marker)
    except ValueError:
        return str(marker)


def _normalize_first_time(value: Any) -> str:
    try:
        # A string must start with the year, so that the order of day and month is unambiguous.
        if not isinstance(value, str | numbers.Number) or re.match(r"\d{4}", str(value)):
            timestamp = pd.Timestamp(str(value) if isinstance(value, numbers.Number) else value)
            if timestamp is not pd.NaT:
                return timestamp.isoformat()
    except (ValueError, TypeError):
        pass
    raise InvalidArgumentError(
        f"first_time must be a timestamp such as '2018-01-31 00:00', got {value!r}."
    )
