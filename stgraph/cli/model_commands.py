"""The commands that load a model file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import stgraph as sg
from stgraph.cli.option_conversion import Options
from stgraph.cli.options import CheckpointOption, LevelOption, ReadingsArgument, TableOutputOption
from stgraph.cli.output_files import write_table
from stgraph.cli.registration import register_command
from stgraph.exceptions import InvalidArgumentError
from stgraph.utils.paths import check_output_path

ModelArgument = Annotated[Path, typer.Argument(help="A model file.")]
DeviceOption = Annotated[str, typer.Option(help="The device: auto, cpu or cuda.")]


@register_command
def predict(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    level: LevelOption = None,
    device: DeviceOption = "auto",
    *,
    aggregation_options: Options,
    read_options: Options,
) -> None:
    """Forecast the steps after the readings."""
    from stgraph.utils.jit import disable_kernels

    forecaster = sg.Forecaster.load(model, device=device)
    # Compiling the kernels would take longer than the single forecast that they accelerate.
    with disable_kernels():
        forecast = forecaster.predict(readings, level=level, **aggregation_options, **read_options)
    write_table(forecast, out)


@register_command
def update(
    # A string, because --out may equal it and `check_output_options` protects every `Path`.
    model: Annotated[str, typer.Argument(help="A model file.")],
    readings: ReadingsArgument,
    out: Annotated[
        Path | None, typer.Option(help="The model file to write; by default, MODEL is replaced.")
    ] = None,
    checkpoint: CheckpointOption = None,
    *,
    training_options: Options,
    read_options: Options,
) -> None:
    """Continue training on later rows and new sensors. On failure, the file is unchanged."""
    from stgraph.forecasting.serialization.file_versions import lock_model_file

    check_output_path(out or model)
    check_output_path(checkpoint, [model])
    output_path = out or model
    with lock_model_file(output_path):
        forecaster = sg.Forecaster.load(model, device=training_options.get("device", "auto"))
        forecaster.update(readings, checkpoint=checkpoint, **training_options, **read_options)
        forecaster.save(output_path)
    print(f"Saved {forecaster!r} to {output_path}.", file=sys.stderr)


@register_command
def backtest(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    level: LevelOption = None,
    device: DeviceOption = "auto",
    *,
    backtest_options: Options,
    aggregation_options: Options,
    read_options: Options,
) -> None:
    """Forecast from every origin, with the actual values."""
    forecaster = sg.Forecaster.load(model, device=device)
    options = backtest_options | aggregation_options | read_options
    write_table(forecaster.backtest(readings, level=level, **options), out)


@register_command
def evaluate(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    by: Annotated[
        str | None, typer.Option(help="Group scores by step, sensor, variable or month.")
    ] = None,
    level: LevelOption = None,
    hours: Annotated[
        tuple[float, float] | None, typer.Option(help="Score only this range of local hours.")
    ] = None,
    device: DeviceOption = "auto",
    *,
    backtest_options: Options,
    aggregation_options: Options,
    read_options: Options,
) -> None:
    """Score a backtest."""
    forecaster = sg.Forecaster.load(model, device=device)
    options = backtest_options | aggregation_options | read_options
    scores = forecaster.evaluate(readings, by=by, level=level, hours=hours, **options)
    write_table(scores.reset_index(drop=by is None), out)


@register_command
def sample(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    count: Annotated[int, typer.Option(help="The number of sample paths.")] = 100,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 0,
    device: DeviceOption = "auto",
    *,
    read_options: Options,
) -> None:
    """Draw sample paths from the forecast distribution."""
    forecaster = sg.Forecaster.load(model, device=device)
    write_table(forecaster.sample(readings, count, seed=seed, **read_options), out)


@register_command
def impute(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    *,
    read_options: Options,
) -> None:
    """Impute the missing readings."""
    forecaster = sg.Forecaster.load(model, device="cpu")
    table = forecaster.impute(readings, **read_options).to_frame()
    write_table(table.reset_index(drop=table.index.name is None), out)


@register_command
def anomalies(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    start: Annotated[
        str | None, typer.Option(help="Omit episodes that end before this time.")
    ] = None,
    *,
    read_options: Options,
) -> None:
    """List stuck sensors, spikes, and high and low episodes."""
    forecaster = sg.Forecaster.load(model, device="cpu")
    write_table(forecaster.anomalies(readings, start, **read_options), out)


@register_command
def explain(
    model: ModelArgument,
    readings: ReadingsArgument,
    out: TableOutputOption = None,
    picture: Annotated[
        Path | None, typer.Option(help="Also plot the components to this PNG or SVG file.")
    ] = None,
    show: Annotated[
        str | None, typer.Option(help="The sensor to plot; by default, the first.")
    ] = None,
    device: DeviceOption = "auto",
    *,
    read_options: Options,
) -> None:
    """Decompose the forecast into additive components."""
    if show and not picture:
        raise InvalidArgumentError(f"--show {show} selects a sensor to plot. Pass --picture too.")
    components = sg.Forecaster.load(model, device=device).explain(readings, **read_options)
    if picture:
        sg.plot.explanation(components, show).figure.savefig(picture)  # type: ignore[union-attr]
    write_table(components, out)
