import pytest
import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import NodeAdaptiveLinear


def test_output_matches_equation():
    layer = NodeAdaptiveLinear(3, 2, num_nodes=5, embedding_dim=4)
    torch.nn.init.normal_(layer.bias_pool)
    x = torch.randn(2, 6, 5, 3)
    expected = torch.einsum("btni,nd,dio->btno", x, layer.embedding, layer.weight_pool)
    torch.testing.assert_close(layer(x), expected + layer.embedding @ layer.bias_pool)


def test_wrong_node_count_is_rejected():
    with pytest.raises(InvalidArgumentError, match="num_nodes=5, but x has 4 nodes"):
        NodeAdaptiveLinear(3, 2, num_nodes=5, embedding_dim=4)(torch.randn(4, 3))


def test_n_id_selects_embeddings():
    layer = NodeAdaptiveLinear(3, 2, num_nodes=5, embedding_dim=4)
    x = torch.randn(2, 5, 3)
    n_id = torch.tensor([4, 1, 4])
    torch.testing.assert_close(layer(x[:, n_id], n_id), layer(x)[:, n_id])
    with pytest.raises(InvalidArgumentError, match="n_id must have one entry for each of the 5"):
        layer(x, n_id)
