"""Conversion to and from PyG and PyG Temporal."""
