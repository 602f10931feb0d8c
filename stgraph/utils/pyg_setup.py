"""Imports PyG, with workarounds for where version 2.8 lags behind torch and Python."""

import sys
import warnings
from typing import Any

# On import, PyG calls the deprecated `torch.jit.script`. Users cannot act on that warning.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric import inspector
    from torch_geometric.nn import sequential


def _can_evaluate_annotations() -> bool:
    """PyG 2.8 makes a call to `typing` that warns on Python 3.14 and fails on 3.15."""
    try:
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            inspector.eval_type("int", {})
    except (TypeError, DeprecationWarning):
        return False
    return True


if sys.version_info >= (3, 14) and not _can_evaluate_annotations():
    from typing import ForwardRef, evaluate_forward_ref

    def _evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
        if not isinstance(annotation, str):
            return annotation
        return evaluate_forward_ref(ForwardRef(annotation), globals=namespace)

    inspector.eval_type = _evaluate_annotation
    sequential.eval_type = _evaluate_annotation  # it imports the function by name
