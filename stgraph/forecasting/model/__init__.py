"""The fitted model, its schema, and the alignment of new data to that schema."""
