"""Optional dependencies, imported on first use."""

import importlib
import importlib.util
from typing import Any, NamedTuple

from stgraph.exceptions import MissingDependencyError


class OptionalDependency(NamedTuple):
    """An optional dependency.

    Attributes:
        module: The name to import.
        package: The name to install.
    """

    module: str
    package: str

    @property
    def is_installed(self) -> bool:
        """Whether the module can be imported."""
        return importlib.util.find_spec(self.module) is not None

    def load(self) -> Any:
        """Import the module, or raise `MissingDependencyError` with the install command."""
        if not self.is_installed:
            raise MissingDependencyError(
                f"{self.package} is not installed. Run: pip install {self.package}"
            )
        return importlib.import_module(self.module)


CHRONOS = OptionalDependency("chronos", "chronos-forecasting")
LIGHTGBM = OptionalDependency("lightgbm", "lightgbm")
ONNXSCRIPT = OptionalDependency("onnxscript", "onnxscript")
OPTUNA = OptionalDependency("optuna", "optuna")
