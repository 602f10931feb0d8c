"""The forecasting networks.

Each is constructed from a `Spec` and maps a `Batch` to `[batch, horizon, node, target]`. Its other
constructor arguments are options of `Forecaster`. A network that uses no graph is a sequence module
inside an adapter: `LSTM.wraps` is the module without the adapter.
"""

from stgraph.models import bilstm, lstm_aed, rgst
from stgraph.models.atgraph import ATGraph
from stgraph.models.baselines import convlstm, deepar, lstnet, nbeats, sequence, tcn
from stgraph.models.baselines.agcrn import AGCRN
from stgraph.models.baselines.arima import ARIMA
from stgraph.models.baselines.astgcn import ASTGCN
from stgraph.models.baselines.chronos import Chronos2
from stgraph.models.baselines.dcrnn import DCRNN
from stgraph.models.baselines.gcn import GCN
from stgraph.models.baselines.gwnet import GraphWaveNet
from stgraph.models.baselines.hcp import HCP
from stgraph.models.baselines.lightgbm import LightGBM
from stgraph.models.baselines.simple import HistoricalAverage, Last, Linear, Seasonal
from stgraph.models.baselines.staeformer import STAEformer
from stgraph.models.baselines.stid import STID
from stgraph.models.lag_mixer import LagMixer
from stgraph.models.mtgnn import MTGNN
from stgraph.nn import Joint, OnGrid, PerSensor

BiLSTM = PerSensor.of(bilstm.BiLSTM)
CNN = PerSensor.of(sequence.CNN)
ConvLSTM = OnGrid.of(convlstm.ConvLSTM)
DeepAR = PerSensor.of(deepar.DeepAR)
GRU = PerSensor.of(sequence.GRU)
LSTM = PerSensor.of(sequence.LSTM)
LSTMAED = Joint.of(lstm_aed.LSTMAED)
LSTNet = Joint.of(lstnet.LSTNet)
MLP = PerSensor.of(sequence.MLP)
NBeats = PerSensor.of(nbeats.NBeats)
NHiTS = PerSensor.of(nbeats.NHiTS)
RGST = OnGrid.of(rgst.RGST)
RGSTCG = OnGrid.of(rgst.RGSTCG)
RGSTG = OnGrid.of(rgst.RGSTG)
TCN = PerSensor.of(tcn.TCN)

__all__ = [
    "AGCRN",
    "ARIMA",
    "ASTGCN",
    "CNN",
    "DCRNN",
    "GCN",
    "GRU",
    "HCP",
    "LSTM",
    "LSTMAED",
    "MLP",
    "MTGNN",
    "RGST",
    "RGSTCG",
    "RGSTG",
    "STID",
    "TCN",
    "ATGraph",
    "BiLSTM",
    "Chronos2",
    "ConvLSTM",
    "DeepAR",
    "GraphWaveNet",
    "HistoricalAverage",
    "LSTNet",
    "LagMixer",
    "Last",
    "LightGBM",
    "Linear",
    "NBeats",
    "NHiTS",
    "STAEformer",
    "Seasonal",
]
