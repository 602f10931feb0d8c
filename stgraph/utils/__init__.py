"""Helpers that depend on no other subpackage."""
