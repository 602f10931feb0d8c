"""Set-up for the examples in docstrings, which pytest runs as doctests."""

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg


@pytest.fixture(autouse=True)
def doctest_environment(request, doctest_namespace):
    """Provide the conventional imports, a seed and a temporary working directory."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(np=np, pd=pd, sg=sg, torch=torch)
        torch.manual_seed(0)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
