"""The commands that do not require a model file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stgraph as sg
from stgraph.cli.option_conversion import Options, parse_split
from stgraph.cli.options import CheckpointOption, LevelOption, ReadingsArgument, TableOutputOption
from stgraph.cli.output_files import write_table
from stgraph.cli.registration import register_command
from stgraph.exceptions import InvalidArgumentError, StgraphError

if TYPE_CHECKING:
    import pandas as pd

ModelOutputOption = Annotated[Path, typer.Option(help="The model file to write.")]
ModelNameOption = Annotated[str, typer.Option(help="A model name from 'stgraph models'.")]


@register_command
def demo(
    out: Annotated[Path, typer.Option(help="The output directory.")] = Path("stgraph-demo"),
    time_limit: Annotated[float, typer.Option(help="The training time limit, in seconds.")] = 20,
) -> None:
    """Train on simulated traffic; write a forecast and a plot."""
    from stgraph.cli.demo import run_demo

    print(run_demo(out, time_limit))


@register_command
def fit(
    readings: ReadingsArgument,
    out: ModelOutputOption,
    model: ModelNameOption = "atgraph",
    checkpoint: CheckpointOption = None,
    *,
    window_options: Options,
    model_options: Options,
    training_options: Options,
    variable_options: Options,
    read_options: Options,
) -> None:
    """Fit a model and save it."""
    forecaster = sg.Forecaster(model, **window_options, **model_options)
    forecaster.fit(
        readings, checkpoint=checkpoint, **training_options, **variable_options, **read_options
    )
    forecaster.save(out)
    print(f"Saved {forecaster!r} to {out}.", file=sys.stderr)


@register_command
def tune(
    readings: ReadingsArgument,
    out: ModelOutputOption,
    model: ModelNameOption = "atgraph",
    trials: Annotated[int | None, typer.Option(help="The maximum number of trials.")] = None,
    *,
    window_options: Options,
    model_options: Options,
    training_options: Options,
    variable_options: Options,
    read_options: Options,
) -> None:
    """Tune hyperparameters within --time-limit, and save the best model."""
    if "time_limit" not in training_options:
        raise InvalidArgumentError("tune requires --time-limit, the total search time in seconds.")
    options = window_options | model_options | training_options | variable_options | read_options
    forecaster = sg.tune(readings, model, trials=trials, **options)
    forecaster.save(out)
    _print_table(forecaster.trials)
    print(f"Saved {forecaster!r} to {out}.", file=sys.stderr)


@register_command
def compare(
    readings: ReadingsArgument,
    models: Annotated[str, typer.Option(help="Comma-separated model names.")] = "atgraph,linear",
    test: Annotated[
        str, typer.Option(help="The test fraction at the end, or its start time.")
    ] = "0.2",
    folds: Annotated[int, typer.Option(help="The number of test folds, each with a new fit.")] = 1,
    seeds: Annotated[int, typer.Option(help="The number of seeds per trained model.")] = 1,
    by: Annotated[
        str | None, typer.Option(help="Group scores by step, sensor, variable, seed or fold.")
    ] = None,
    level: LevelOption = None,
    out: TableOutputOption = None,
    *,
    window_options: Options,
    training_options: Options,
    variable_options: Options,
    read_options: Options,
) -> None:
    """Score several models on the end of the readings."""
    model_names = models.replace(" ", "").split(",")
    options = window_options | training_options | variable_options | read_options
    scores = sg.compare(
        readings,
        model_names,
        test=parse_split(test),
        folds=folds,
        seeds=seeds,
        by=by,
        level=level,
        **options,
    )
    if out:
        write_table(scores.reset_index(), out)
    else:
        _print_table(scores.dropna(axis=1, how="all"))
    if scores.error.notna().all():
        raise StgraphError(scores.error.iloc[0])


@register_command
def summary(
    readings: ReadingsArgument, *, variable_options: Options, read_options: Options
) -> None:
    """Show how a table is parsed, and the quality of its data."""
    print(sg.read(readings, **variable_options, **read_options).summary())


@register_command
def models() -> None:
    """List the models and the inputs that each supports."""
    print(sg.list_models().to_string())


def _print_table(table: "pd.DataFrame") -> None:
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
