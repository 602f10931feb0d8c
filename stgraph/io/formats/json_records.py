"""The reader of JSON files that hold one object for each row."""

import json
from pathlib import Path

import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.formats.file_types import CONVERSION_ADVICE


def read_json_records(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read an array of flat objects from a `.json` file, or else one object from each line."""
    text = path.read_text(encoding or "utf-8-sig")
    if path.suffix.lower() == ".json":
        records = json.loads(text)
    else:
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
    if not isinstance(records, list) or not all(map(_is_flat_object, records)):
        raise DataError(f"JSON must be an array with one flat object per row. {CONVERSION_ADVICE}")
    return pd.DataFrame(records)


def _is_flat_object(record: object) -> bool:
    return isinstance(record, dict) and not any(
        isinstance(value, dict | list) for value in record.values()
    )
