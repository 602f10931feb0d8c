"""The `stgraph` command.

Commands only pass their options to the library. They import it on first use, so that `--help`
loads neither torch nor pandas.
"""

import sys
import warnings

# Importing these modules registers their commands.
from stgraph.cli import benchmark_command, fit_commands, model_commands
from stgraph.cli.registration import app
from stgraph.exceptions import StgraphError

__all__ = ["app", "benchmark_command", "fit_commands", "main", "model_commands"]


def main() -> None:
    """Run the command in `sys.argv`, and report each warning or user error as one line."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (StgraphError, ValueError, OSError, ImportError, MemoryError) as error:
        sys.exit(f"Error: {_format_error(error)}")


def _format_error(error: Exception) -> str:
    message = " ".join(str(error).split()) or type(error).__name__
    # The library suggests a Python call, whose equivalent on the command line is an option.
    return message.replace("Graph.from_distances(table)", "it as --distances")
