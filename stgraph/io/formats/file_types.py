"""The file types, by suffix and by signature."""

from pathlib import Path

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")
PARQUET_SUFFIXES = (".parquet", ".pq")
FEATHER_SUFFIXES = (".feather", ".arrow")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".p", ".joblib")
UNSUPPORTED_SUFFIXES = (
    ".geojson",
    ".xml",
    ".html",
    ".htm",
    ".yaml",
    ".yml",
    ".mat",
    ".nc",
    ".nc4",
    ".cdf",
    ".grib",
    ".grib2",
    ".grb",
    ".rds",
    ".rdata",
    ".dta",
    ".sav",
    ".orc",
    ".avro",
    ".db",
    ".sqlite",
    ".gpkg",
    ".shp",
    ".dbf",
    ".pt",
    ".pdf",
    ".png",
    ".svg",
    ".7z",
    ".rar",
)
NON_DELIMITED_SUFFIXES = (
    *PARQUET_SUFFIXES,
    *FEATHER_SUFFIXES,
    *JSON_SUFFIXES,
    *WORKBOOK_SUFFIXES,
    *HDF5_SUFFIXES,
    *PICKLE_SUFFIXES,
    *UNSUPPORTED_SUFFIXES,
    ".npy",
    ".npz",
)

# The leading bytes of each binary format, and the suffix with which it is read, if any.
_SIGNATURES = {
    b"\x89HDF": ("HDF5 or NetCDF-4", ".h5"),
    b"CDF\x01": ("NetCDF", None),
    b"CDF\x02": ("NetCDF", None),
    b"PAR1\x15": ("Parquet", ".parquet"),
    b"ARROW1\x00": ("Feather", ".feather"),
    b"\x93NUMPY": ("NumPy", ".npy"),
    b"PK\x03\x04": ("ZIP or workbook", ".zip or .xlsx"),
    b"\xd0\xcf\x11\xe0": ("workbook", ".xls"),
    b"\x1f\x8b": ("gzip", ".gz"),
    b"\x28\xb5\x2f\xfd": ("Zstandard", ".zst"),
    b"\xfd7zXZ": ("xz", ".xz"),
    b"SQLite format 3\x00": ("SQLite", None),
    b"%PDF-": ("PDF", None),
}
CONVERSION_ADVICE = "Save it as CSV or Parquet, or pass a DataFrame."


def split_suffixes(path: Path) -> tuple[str, str]:
    """Return the lowercase suffixes of the format and of the compression, each empty if absent."""
    suffix = path.suffix.lower()
    if suffix in COMPRESSION_SUFFIXES:
        return path.with_suffix("").suffix.lower(), suffix
    return suffix, ""


def describe_binary_content(path: Path) -> str | None:
    """Return an error message if `path` starts with the signature of a binary format."""
    with path.open("rb") as file:
        leading_bytes = file.read(max(map(len, _SIGNATURES)))
    for signature, (name, suffix) in _SIGNATURES.items():
        if leading_bytes.startswith(signature):
            advice = f"Give it the suffix {suffix}." if suffix else CONVERSION_ADVICE
            return f"it is a binary file ({name}), not text. {advice}"
    return None
