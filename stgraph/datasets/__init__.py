"""Public datasets and simulated traffic."""

from stgraph.datasets.catalog import NAMES, load
from stgraph.datasets.simulator import simulate

__all__ = ["NAMES", "load", "simulate"]
