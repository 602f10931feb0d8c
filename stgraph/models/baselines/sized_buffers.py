"""A base class for networks whose buffers get their shapes from the data."""

from typing import Any

from torch import Tensor, nn


class DataSizedBuffers(nn.Module):
    """A module whose own buffers take the shapes that they have in a loaded `state_dict`."""

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (tensor := state_dict.get(prefix + name)) is not None:
                setattr(self, name, buffer.new_empty(tensor.shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
