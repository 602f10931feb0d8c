"""Layers for spatiotemporal networks.

Features have the shape `[batch, time, node, channel]`, and one edge list serves the whole batch.
"""

from stgraph.utils import pyg_setup  # noqa: F401

# isort: split
from stgraph.nn.adapters import Adapter, Joint, OnGrid, PerSensor
from stgraph.nn.context import ContextEmbedding, GlobalMix
from stgraph.nn.contract import Batch, History, Spec
from stgraph.nn.diffusion import DiffusionConv
from stgraph.nn.graph_attention import GraphAttention
from stgraph.nn.graph_learner import TopKGraphLearner
from stgraph.nn.head import ForecastHead, SequenceHead
from stgraph.nn.losses import masked_mean
from stgraph.nn.mix_hop import MixHop
from stgraph.nn.node_adaptive import NodeAdaptiveLinear
from stgraph.nn.node_embedding import NodeEmbedding
from stgraph.nn.per_snapshot import PerSnapshot
from stgraph.nn.period_attention import PeriodAttention
from stgraph.nn.recurrent import GraphGRUCell, GraphLSTMCell, GraphRNN
from stgraph.nn.source_layers import LagConv, SourceMix
from stgraph.nn.temporal import GatedInception, LagPool, TemporalConv, latest, pad_window

__all__ = [
    "Adapter",
    "Batch",
    "ContextEmbedding",
    "DiffusionConv",
    "ForecastHead",
    "GatedInception",
    "GlobalMix",
    "GraphAttention",
    "GraphGRUCell",
    "GraphLSTMCell",
    "GraphRNN",
    "History",
    "Joint",
    "LagConv",
    "LagPool",
    "MixHop",
    "NodeAdaptiveLinear",
    "NodeEmbedding",
    "OnGrid",
    "PerSensor",
    "PerSnapshot",
    "PeriodAttention",
    "SequenceHead",
    "SourceMix",
    "Spec",
    "TemporalConv",
    "TopKGraphLearner",
    "latest",
    "masked_mean",
    "pad_window",
]
