"""The fit procedure, with one module for each stage."""
