"""The operators behind the layers. Each has a reference implementation and optional fast paths."""
