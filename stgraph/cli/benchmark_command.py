"""The `benchmark` command, which takes its settings from options or from a TOML file."""

import pkgutil
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

import stgraph as sg
from stgraph.cli.option_conversion import Options, convert_options
from stgraph.cli.options import OPTION_GROUPS
from stgraph.cli.registration import register_command
from stgraph.exceptions import InvalidArgumentError, StgraphError
from stgraph.utils.paths import require_file
from stgraph.utils.validation import to_list

_PATH_OPTIONS = {
    name
    for group in OPTION_GROUPS.values()
    for name, (value_type, _) in group.items()
    if value_type is Path
}
_PRINTED_COLUMNS = r"^((mae|rmse|mape)(_\d+)?|mae_std|coverage_.*|p_value|seconds|protocol|error)$"


@register_command
def benchmark(
    source: Annotated[
        str, typer.Argument(help="A dataset name such as metr-la, a table, or a TOML file.")
    ],
    *,
    benchmark_options: Options,
    training_options: Options,
    variable_options: Options,
    read_options: Options,
) -> None:
    """Score models under the field's protocol, beside the published scores."""
    directory = Path()
    options: Options = {"datasets": source}
    if Path(source).suffix == ".toml":
        directory = Path(source).expanduser().parent
        options = _read_settings(require_file(source))
    options |= benchmark_options | training_options | variable_options | read_options
    datasets = to_list(options.pop("datasets"))
    if "lookback" in options:
        options["lookback"] = _parse_lookback(options["lookback"])
    if "models" in options:
        sys.path.insert(0, str(directory.resolve()))  # for the modules of custom networks
        options["models"] = _build_models(options)
    errors = []
    for dataset in datasets:
        scores = sg.run_benchmark(dataset, **options)
        table = scores.filter(regex=_PRINTED_COLUMNS).dropna(axis=1, how="all")
        print(dataset, table.to_string(float_format="{:.3f}".format, na_rep=""), sep="\n")
        errors += scores.error.dropna().tolist()
    if errors:
        raise StgraphError(errors[0])


def _read_settings(path: Path) -> Options:
    """Return the keys of a TOML file. Its paths are relative to the file."""
    try:
        settings = tomllib.loads(path.read_text("utf-8"))
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgumentError(f"{path} is not valid TOML: {error}.") from None
    if not settings.get("datasets"):
        raise InvalidArgumentError(f'{path} names no data. Add a line: datasets = ["metr-la"]')

    def resolve_path(value: str) -> Path:
        return path.parent / Path(value).expanduser()

    settings["datasets"] = [
        resolve_path(name) if Path(name).suffix else name for name in to_list(settings["datasets"])
    ]
    settings |= {name: resolve_path(settings[name]) for name in _PATH_OPTIONS & settings.keys()}
    return convert_options(settings)


def _parse_lookback(value: str | int) -> int | None:
    if value == "all":
        return None
    if not str(value).isdecimal():
        raise InvalidArgumentError(f"lookback must be a number of steps or 'all', got {value!r}.")
    return int(value)


def _build_models(options: Options) -> Any:
    """Convert comma-separated names, a list of names, or a table with each label's arguments."""
    models = options["models"]
    if isinstance(models, str):
        models = models.replace(" ", "").split(",")
    if not isinstance(models, dict):
        return [_resolve_model(name) for name in to_list(models)]
    shared = {name: options[name] for name in ("window", "horizon", "preset") if name in options}
    forecasters = {}
    for label, arguments in models.items():
        arguments = shared | (arguments if isinstance(arguments, dict) else {"model": arguments})
        forecasters[label] = sg.Forecaster(
            _resolve_model(arguments.pop("model", label)), **arguments
        )
    return forecasters


def _resolve_model(name: Any) -> Any:
    """Import `module:Class`. Any other name is that of a built-in model."""
    if not (isinstance(name, str) and ":" in name):
        return name
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ModuleNotFoundError, ValueError) as error:
        raise InvalidArgumentError(
            f"Cannot import the model {name!r}: {error}. For the class MyNet in my_net.py, pass "
            "my_net:MyNet."
        ) from error
