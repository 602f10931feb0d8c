"""Conversion of files, frames and arrays to the fields of a `Signal`."""
