"""Invertible maps between the units of a transform's input and the units of its output."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

_MIN_SCALE = 1e-20


class Change(Protocol):
    """The map that a transform applies to the targets, and that is inverted on the forecast.

    Any object with these two methods is a `Change`.

    Shapes:
        Both methods take and return `[batch, reach, node, target]`.

    Examples:
        >>> class Log:
        ...     def apply(self, y):
        ...         return y.log1p()
        ...
        ...     def invert(self, y):
        ...         return y.expm1()
        >>> Log().invert(Log().apply(torch.tensor(3.0)))
        tensor(3.)
    """

    def apply(self, y: Tensor) -> Tensor:
        """Convert `y` from the units of the transform's input to the units of its output."""

    def invert(self, y: Tensor) -> Tensor:
        """Convert `y` from the units of the transform's output to the units of its input."""


class Affine(NamedTuple):
    r"""Shift, scale and clip the targets. `Affine()` is the identity.

    $$
    y' = \operatorname{clip}\left(\frac{y - \mathrm{shift}}{\mathrm{scale}},
    -\mathrm{limit}, \mathrm{limit}\right)
    $$

    Attributes:
        shift: The value to subtract. It broadcasts to `[batch, reach, node, target]`.
        scale: The divisor, which broadcasts in the same way.
        limit: The maximum absolute value that `apply` returns. `invert` does not clip.

    Examples:
        >>> change = sg.transforms.Affine(shift=10.0, scale=2.0)
        >>> change.apply(torch.tensor(16.0)), change.invert(torch.tensor(3.0))
        (tensor(3.), tensor(16.))
    """

    shift: Tensor | float = 0.0
    scale: Tensor | float = 1.0
    limit: float = torch.inf

    def apply(self, y: Tensor) -> Tensor:
        """Return `(y - shift) / scale`, clipped to `±limit`."""
        return ((y - self.shift) / (self.scale + _MIN_SCALE)).clamp(-self.limit, self.limit)

    def invert(self, y: Tensor) -> Tensor:
        """Return `shift + scale * y`."""
        return self.shift + self.scale * y


IDENTITY = Affine()


class Elementwise(NamedTuple):
    """Apply `function` to targets from which earlier transforms have subtracted `level`.

    Attributes:
        function: An elementwise function.
        inverse: Its inverse.
        level: The sum of the subtracted components, or `None` if there is none.
    """

    function: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    level: Tensor | None = None

    def apply(self, y: Tensor) -> Tensor:
        """Return `function(level + y) - function(level)`, or `function(y)` without a level."""
        if self.level is None:
            return self.function(y)
        return self.function(self.level + y) - self.function(self.level)

    def invert(self, y: Tensor) -> Tensor:
        """Invert `apply`."""
        if self.level is None:
            return self.inverse(y)
        return self.inverse(self.function(self.level) + y) - self.level
