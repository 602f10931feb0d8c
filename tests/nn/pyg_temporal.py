"""Access to PyG Temporal, which is not a declared dependency."""

import importlib.util

import pytest

import stgraph as sg


def import_recurrent_layers():
    if importlib.util.find_spec("torch_geometric_temporal") is None:
        pytest.skip("requires torch-geometric-temporal")
    return sg.import_pygt().nn.recurrent
