"""The errors and warnings that stgraph raises.

Every error derives from `StgraphError` and from the built-in type that fits it, usually
`ValueError`. Every warning derives from `StgraphWarning`.

Examples:
    >>> try:
    ...     sg.Forecaster().predict(sg.simulate(sensors=3, days=2))
    ... except sg.exceptions.NotFittedError as error:
    ...     print(error)
    This Forecaster is not fitted. Call fit or Forecaster.load first.
"""

import contextlib
import importlib.util
import os
import warnings


class StgraphError(Exception):
    """Base class of all errors that stgraph raises."""


class InvalidArgumentError(StgraphError, ValueError):
    """An argument has an invalid value, or conflicts with another argument."""


class NotFittedError(StgraphError, ValueError):
    """A method that requires a fitted model was called before `fit`."""


class UnsupportedOperationError(StgraphError, ValueError):
    """The model does not provide the requested operation, such as attention or ONNX export."""


class NetworkContractError(StgraphError, ValueError):
    """A network returns the wrong shape, non-finite values, or mixes the samples of a batch."""


class DivergenceError(StgraphError, ValueError):
    """Training produced no finite model."""


class ModelFileError(StgraphError, ValueError):
    """A model file or a checkpoint cannot be read or written."""


class MissingDependencyError(StgraphError, ImportError):
    """An optional dependency is not installed."""


class DataError(StgraphError, ValueError):
    """A file, table, array or graph cannot be used as given."""


class MissingFileError(DataError, FileNotFoundError):
    """A path does not exist."""


class SizeLimitError(DataError):
    """The input exceeds a documented size limit."""


class InsufficientDataError(DataError):
    """The data has too few steps or readings for the operation."""


class SchemaMismatchError(DataError):
    """New data does not match the data that the model was fitted on."""


class AmbiguousFormatError(DataError):
    """A table has several possible interpretations. The message names the option to pass."""


class IrregularFrequencyError(AmbiguousFormatError):
    """The timestamps do not determine one regular frequency."""


class SingleTimestampError(IrregularFrequencyError):
    """The table has one timestamp, from which no frequency can be inferred."""


class StgraphWarning(UserWarning):
    """Base class of all warnings that stgraph issues."""


class DataWarning(StgraphWarning):
    """Part of the data was dropped, or is missing, stuck or otherwise suspect."""


class FitWarning(StgraphWarning):
    """A fit, a trial or a checkpoint did not complete as requested."""


class PerformanceWarning(StgraphWarning):
    """A fast path is unavailable. The result is the same, but takes longer."""


def warn_user(message: str, category: type[StgraphWarning]) -> None:
    """Issue a warning that is attributed to the first stack frame in the user's code.

    Args:
        message: The text of the warning.
        category: The warning class.
    """
    torch_spec = importlib.util.find_spec("torch")
    assert torch_spec is not None and torch_spec.origin is not None
    # Module calls, decorators and context managers put frames between the user's and ours.
    library_prefixes = (
        os.path.dirname(__file__) + os.sep,
        os.path.dirname(torch_spec.origin) + os.sep,
        contextlib.__file__.removesuffix(".py"),
    )
    warnings.warn(message, category, skip_file_prefixes=library_prefixes)  # noqa: TID251
