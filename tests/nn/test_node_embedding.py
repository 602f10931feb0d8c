import torch

from stgraph.nn import NodeEmbedding


def test_n_id_selects_rows():
    embedding = NodeEmbedding(5, 3)
    n_id = torch.tensor([4, 0, 4])
    assert torch.equal(embedding(n_id), embedding()[n_id])
    embedding(n_id).sum().backward()
    assert embedding.weight.grad[:, 0].tolist() == [1, 0, 0, 0, 2]
