"""The `layout` and `spec` sections of a model file, which hold only what cannot be derived."""

from stgraph.data.days_off import SUNDAY
from stgraph.data.windows.periods import Period
from stgraph.data.windows.window import Layout
from stgraph.forecasting.config.model_config import ModelConfig, check_window_steps
from stgraph.forecasting.model.batches import ChannelSpec
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.sizes import build_layout, build_spec
from stgraph.nn import Spec
from stgraph.utils.tensor_file import Metadata, Tensors


def encode_layout(layout: Layout) -> Metadata:
    """Return the window sizes that the fit chose."""
    return {
        "input_step_count": layout.window,
        "context_step_count": layout.context,
        "recent_step_count": layout.recent,
        "year_count": layout.years,
        "periods": [
            {
                "name": period.name,
                "lags": period.lags,
                "is_in_steps": period.in_steps,
                "is_same_day_type": period.like_days,
            }
            for period in layout.periods
        ],
    }


def decode_layout(record: Metadata, config: ModelConfig, schema: Schema) -> Layout:
    """Invert `encode_layout`."""
    periods = tuple(
        Period(item["name"], tuple(item["lags"]), item["is_in_steps"], item["is_same_day_type"])
        for item in record["periods"]
    )
    return build_layout(
        config,
        schema,
        window=check_window_steps("input_step_count", record["input_step_count"]),
        context=check_window_steps("context_step_count", record["context_step_count"]),
        recent=check_window_steps("recent_step_count", record["recent_step_count"]),
        years=record["year_count"],
        periods=periods,
    )


def encode_spec(spec: Spec) -> tuple[Metadata, Tensors]:
    """Return the network's channels, and the tensors that the fit derived from the data."""
    record = {
        "channel_names": spec.channels,
        "known_channel_count": spec.known_channels,
        "shared_channel_count": spec.shared_channels,
        "shared_known_channel_count": spec.shared_known,
        "static_channel_count": spec.static_channels,
        "edge_channel_count": spec.edge_channels,
    }
    if spec.rest_day != SUNDAY:
        record["rest_day"] = spec.rest_day
    tensors = {"leading_node_index": spec.leads, "importance": spec.importance}
    return record, {name: tensor for name, tensor in tensors.items() if tensor is not None}


def decode_spec(
    record: Metadata, tensors: Tensors, config: ModelConfig, schema: Schema, layout: Layout
) -> Spec:
    """Invert `encode_spec`."""
    channel_spec = ChannelSpec(
        channels=tuple(record["channel_names"]),
        known_channels=record["known_channel_count"],
        shared_channels=record["shared_channel_count"],
        shared_known=record["shared_known_channel_count"],
        static_channels=record["static_channel_count"],
        edge_channels=record["edge_channel_count"],
        rest_day=record.get("rest_day", SUNDAY),
    )
    leading_node_index = tensors.get("leading_node_index")
    importance = tensors.get("importance")
    return build_spec(config, schema, layout, channel_spec, leading_node_index, importance)
