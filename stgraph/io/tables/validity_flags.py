"""Columns that flag readings as valid or invalid."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError
from stgraph.io.tables.cells import as_text, factorize_column
from stgraph.io.tables.numbers import coerce_numbers

_VALID_NAMES = {"v", "valid", "isvalid", "validity", "validation", "validez", "gültig", "valide"}
_INVALID_NAMES = {"invalid", "isinvalid"}
_QUALITY_NAMES = {"flag", "qflag", "qc", "qa", "quality", "qualityflag", "qcflag", "qualitycode"}
# These can also name a count, so their codes are never taken to mark invalid readings by themselves.
_QUALITY_NAMES |= {"ok", "error", "fault", "missing"}
_ROW_NAMES = {"", "data", "record", "row", "reading", "measurement"}  # as in `data_quality`
_STATUS_NAMES = {"status"}  # can also describe the site, which has true zeros when it is closed
_FLAG_NAME = "|".join(
    sorted(_VALID_NAMES | _INVALID_NAMES | _QUALITY_NAMES | _STATUS_NAMES, key=len, reverse=True)
)
_FLAG_NAME_PATTERNS = (
    re.compile(f"(?P<target>.*?)(?P<kind>{_FLAG_NAME})(?:flag)?"),
    re.compile(f"(?P<kind>{_FLAG_NAME})(?P<target>.*)"),
)
_INVALID_CODES = ("invalid", "not valid", "bad", "error", "fault", "faulty", "failed", "rejected")
_VALID_CODES = ("v", "valid", "ok", "good")
_FALSE_CODES = ("n", "no", "f", "false")
_TRUE_CODES = ("y", "yes", "t", "true")
_MAX_CODE_COUNT = 12  # a column with more distinct cells holds measurements
_MAX_CHANCE_PROBABILITY = 0.05
_TRACE_CODE = "t"  # precipitation that is too small to measure, and so a true zero


@dataclasses.dataclass(frozen=True)
class ValidityFlags:
    """A column with a code for each reading.

    Attributes:
        name: The name of the column.
        codes: The index of each row in `labels`.
        labels: The unique cells, in lowercase.
        is_invalid: Whether each of `labels` marks an invalid reading.
        is_recognized: Whether the name or the labels prove that the column holds flags.
        is_status: Whether an unknown label can explain a true zero.
    """

    name: str
    codes: np.ndarray
    labels: pd.Index
    is_invalid: np.ndarray
    is_recognized: bool
    is_status: bool

    @classmethod
    def from_column(cls, column: pd.Series) -> "ValidityFlags | None":
        """Interpret `column`, or return `None` if it has too many distinct cells."""
        codes, cells = factorize_column(column)
        if len(cells) > _MAX_CODE_COUNT:
            return None
        labels = as_text(cells).str.lower()
        numbers = coerce_numbers(cells, None)
        kind = next((kind for kind, _ in _split_flag_name(str(column.name))), "")
        is_false = labels.isin(_FALSE_CODES) | (numbers <= 0)
        is_invalid = labels.isin(_INVALID_CODES)
        is_recognized = is_invalid.any() or labels.isin(_VALID_CODES).any()
        # Without such a name or a `V`, `N` or 0 can also mean "not flagged". V is also a unit or a speed.
        has_valid_name = kind in _VALID_NAMES and (kind != "v" or np.isnan(numbers).all())
        if has_valid_name or "v" in labels:
            is_invalid |= is_false | (labels == "i")
        elif kind in _INVALID_NAMES:
            is_invalid |= labels.isin(_TRUE_CODES) | (numbers > 0)
        is_recognized |= has_valid_name or kind in _INVALID_NAMES
        return cls(
            str(column.name), codes, labels, is_invalid, is_recognized, kind in _STATUS_NAMES
        )

    def mask_invalid_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, a parsed column, with NaN in the rows that are flagged as invalid."""
        return np.where(self.is_invalid[self.codes], np.nan, values)

    def mask_readings(self, values: np.ndarray, target: str) -> np.ndarray:
        """Apply `mask_invalid_values` to the parsed column `target`, and check its zeros.

        Raises:
            AmbiguousFormatError: If an unknown code marks only zeros, which may be placeholders.
        """
        values = self.mask_invalid_values(values)
        counts = np.bincount(self.codes, ~np.isnan(values))
        zero_counts = np.bincount(self.codes, values == 0)
        other_zero_fraction = (zero_counts.sum() - zero_counts + 1) / (counts.sum() - counts + 1)
        is_placeholder = (zero_counts == counts) & ~self.labels.isin([*_VALID_CODES, _TRACE_CODE])
        is_placeholder &= other_zero_fraction**counts < _MAX_CHANCE_PROBABILITY
        if is_placeholder.any() and not self.is_status:
            raise AmbiguousFormatError(
                f"Column {target!r} is 0 wherever column {self.name!r} holds "
                f"{self.labels[is_placeholder][0]!r}, which may flag invalid readings. If so, clear "
                f"those cells or pass missing_value=0. If not, remove the column {self.name!r}."
            )
        return values


def find_flag_columns(
    frame: pd.DataFrame, value_columns: Sequence[str], assigned_columns: set[str | None]
) -> dict[str | None, ValidityFlags]:
    """Map columns to their flags, such as `flow` to `flow_flag`. `None` maps to those of the row.

    Args:
        frame: The table.
        value_columns: The columns that may hold readings or flags.
        assigned_columns: The targets and covariates that the options name, which are never flags.
    """
    if not re.search(_FLAG_NAME, "".join(value_columns).casefold()):
        return {}
    column_by_key = {_normalize_name(name): name for name in value_columns}
    flags_by_column = {}
    for key, name in column_by_key.items():
        if name in assigned_columns or len(value_columns) < 2:
            continue
        for kind, target_key in _split_flag_name(key):
            has_target = target_key in column_by_key or (target_key in _ROW_NAMES and kind != "v")
            if has_target and (flags := ValidityFlags.from_column(frame[name])):
                flags_by_column[column_by_key.get(target_key)] = flags
                break
    return flags_by_column


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _split_flag_name(name: str) -> list[tuple[str, str]]:
    """Return each way to split `name` into a word for flags and the name of their target."""
    matches = (pattern.fullmatch(_normalize_name(name)) for pattern in _FLAG_NAME_PATTERNS)
    return [(match["kind"], match["target"]) for match in matches if match]
