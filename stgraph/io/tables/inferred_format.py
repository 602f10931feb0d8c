"""The format that was inferred while a table was read."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class InferredFormat:
    """The inferred format of a table.

    A model stores it to resolve ambiguities in later, shorter tables. Unlike an option, it is only
    a default: a later table that is unambiguous overrides it.

    Attributes:
        sep: The field separator. It is empty if the table was not a text file.
        decimal: The decimal mark. It applies to files with the same `sep`, or to all tables if
            `sep` is `None`.
        is_headerless: Whether the first row was data.
        sheet: The name of the worksheet.
        time: The timestamp columns.
        time_format: The format of the dates, such as `"DD/MM/YYYY"`.
        has_fixed_offset: Whether all timestamps had one UTC offset, which does not identify a
            time zone.
        categorical_columns: The covariates that held text, so that a numeral in them is a label.
    """

    sep: str | None = None
    decimal: str | None = None
    is_headerless: bool | None = None
    sheet: str | None = None
    time: tuple[str, ...] = ()
    time_format: str | None = None
    has_fixed_offset: bool = False
    categorical_columns: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "InferredFormat":
        """Build an instance from deserialized JSON, in which tuples are lists."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in content.items()
        }
        return cls(**fields)
