"""Window datasets, which determine what each forecast origin may read."""
