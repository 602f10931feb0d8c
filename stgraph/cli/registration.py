"""The Typer application, and the registration of commands with shared option groups."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from stgraph.cli.option_conversion import convert_options
from stgraph.cli.options import OPTION_GROUPS
from stgraph.cli.output_files import check_output_options

app = typer.Typer(
    help="Forecasting on sensor networks.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def register_command(function: Callable[..., None]) -> None:
    """Register `function` as the command of the same name.

    A parameter that is named after a key of `OPTION_GROUPS` adds the options of that group to the
    command. It receives a dictionary of only the options that the user passed, so that the defaults
    of the library apply to the others.
    """
    declared_parameters = inspect.signature(function).parameters
    groups = {name: OPTION_GROUPS[name] for name in declared_parameters if name in OPTION_GROUPS}
    parameters = [
        parameter for name, parameter in declared_parameters.items() if name not in groups
    ]
    for group in groups.values():
        for name, (value_type, help_text) in group.items():
            parameters.append(_make_option_parameter(name, value_type, help_text))

    @functools.wraps(function)
    def run_command(**arguments: Any) -> None:
        # Only `demo` has outputs but no readings, and its --out is a directory.
        if "readings" in arguments:
            check_output_options(arguments)
        for group_name, group in groups.items():
            options = {name: arguments.pop(name) for name in group}
            arguments[group_name] = convert_options(
                {name: value for name, value in options.items() if value not in (None, [])}
            )
        function(**arguments)

    # Typer builds the command from the signature and the annotations.
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command()(run_command)


def _make_option_parameter(name: str, value_type: Any, help_text: str) -> inspect.Parameter:
    annotation = Annotated[value_type | None, typer.Option(help=help_text)]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
