import subprocess
import sys

import pytest

# On Python 3.14, PyG's call is deprecated; as an error, that is the failure of 3.15.
PROGRAM = """
import warnings
import stgraph as sg
{trigger}
from torch_geometric.nn import GCNConv, Sequential
warnings.filterwarnings("error", message=".*type_params")
Sequential("x: Tensor, edge_index: Tensor -> Tensor", [(GCNConv(2, 2), "x, edge_index -> x")])
"""
FIXED_PYG_PROGRAM = """
from torch_geometric import inspector
inspector.eval_type = fixed_function = lambda annotation, namespace: int
import stgraph.utils.pyg_setup
assert inspector.eval_type is fixed_function
"""


@pytest.mark.slow
@pytest.mark.parametrize("trigger", ["sg.nn.MixHop", "sg.import_pygt()"])
def test_pyg_reads_annotations_after_import(trigger):
    subprocess.run([sys.executable, "-c", PROGRAM.format(trigger=trigger)], check=True)


@pytest.mark.slow
def test_working_pyg_is_not_patched():
    subprocess.run([sys.executable, "-c", FIXED_PYG_PROGRAM], check=True)
