import torch
from hypothesis import given
from hypothesis import strategies as st

from stgraph.nn.ops.attention import graph_attention
from stgraph.nn.ops.sparse import get_csr_index
from tests.helpers import assert_matches_reference


@given(
    st.integers(1, 6), st.integers(1, 5), st.integers(1, 40), st.sampled_from([1, 30]), st.data()
)
def test_attention_equals_dense_softmax(num_nodes, channels, lane_count, scale, data):
    edge_index = (torch.rand(num_nodes, num_nodes) < 0.5).fill_diagonal_(True).nonzero().T
    widths = st.sampled_from([1, lane_count])
    edge_score = torch.randn(edge_index.size(1), data.draw(widths))
    log_weight = torch.randn(edge_index.size(1), data.draw(widths))

    def to_dense(edge_values, fill_value):
        matrix = edge_values.new_full((num_nodes, num_nodes, edge_values.size(1)), fill_value)
        return matrix.index_put((edge_index[1], edge_index[0]), edge_values)

    def run_reference(packed, edge_score, log_weight):
        scores = packed[None, :, -2] + packed[:, None, -1] + to_dense(edge_score, 0)
        logits = torch.nn.functional.leaky_relu(scores, 0.2) + to_dense(log_weight, -torch.inf)
        return torch.einsum("ijg,jcg->icg", logits.softmax(1), packed[:, :-2])

    def run_operator(packed, edge_score, log_weight):
        index = get_csr_index(edge_index, num_nodes)
        return graph_attention(packed, edge_score, log_weight, *index, 0.2)[0]

    packed = scale * torch.randn(num_nodes, channels + 2, lane_count)
    assert_matches_reference(
        run_operator, run_reference, packed, edge_score, log_weight, tolerance=2e-5 * scale
    )
