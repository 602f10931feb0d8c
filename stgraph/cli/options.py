"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stgraph.cli.output_files import check_table_format

ReadingsArgument = Annotated[
    list[Path],
    typer.Argument(help="CSV, Parquet, xlsx, npy, npz or h5; several files are concatenated."),
]
LevelOption = Annotated[
    list[float] | None, typer.Option(help="The prediction interval level in percent; repeatable.")
]
TableOutputOption = Annotated[
    Path | None,
    typer.Option(
        help="The CSV, JSON or Parquet file to write; by default, CSV on standard output.",
        callback=check_table_format,
    ),
]
CheckpointOption = Annotated[Path | None, typer.Option(help="The checkpoint file to resume from.")]

# Each group maps the name of an option to its type and help text. See `register_command`.
OPTION_GROUPS: dict[str, dict[str, tuple[Any, str]]] = {
    "variable_options": {
        "targets": (list[str], "A column to forecast; repeatable."),
        "past": (list[str], "A covariate that is known up to the origin; repeatable."),
        "known": (list[str], "A covariate that is known in advance; repeatable."),
        "country": (str, "A country code, for its public holidays."),
    },
    "read_options": {
        "graph": (Path, "A source,target[,weight][,time] table, or an adjacency matrix."),
        "distances": (Path, "A source,target,distance table, instead of --graph."),
        "grid": (Path, "A sensor,row,col table."),
        "coordinates": (Path, "A sensor,lat,lon table."),
        "static": (Path, "A table of static features, with one row per sensor."),
        "time": (list[str], "The timestamp column; repeat it for a timestamp in several columns."),
        "freq": (str, "The frequency, such as 5min."),
        "first_time": (str, "The time of the first row, for a table without timestamps."),
        "missing_value": (list[str], "A marker of missing values; repeatable."),
        "absent": (str, "The value of an absent row: missing or zero."),
        "stuck": (str, "The treatment of implausible runs of equal readings: keep or missing."),
        "sensor": (list[str], "The sensor id column of a long table; repeatable."),
        "tz": (str, "The time zone of the timestamps."),
        "covariates": (Path, "A table of covariates by time."),
        "dayfirst": (bool, "Whether the day precedes the month, as in 31/01/2024."),
        "time_format": (str, "The strptime format of the timestamps, such as %y-%m-%d."),
        "columns": (str, "What the numeric columns represent: sensors or times."),
        "skip_rows": (list[int], "The line number of a row to skip; repeatable."),
        "duplicates": (str, "Aggregate duplicate rows: mean, sum, first, last, min or max."),
        "sep": (str, "The field separator."),
        "decimal": (str, "The decimal separator."),
        "encoding": (str, "The text encoding; UTF-8 by default."),
        "header": (str, "The index of the header row, from 0, or False if there is no header."),
        "sheet": (str, "The name of the worksheet."),
        "key": (str, "The name of the array in an npz or h5 file."),
    },
    "window_options": {
        "window": (int, "The number of input steps; 12 by default."),
        "horizon": (int, "The number of forecast steps; 12 by default."),
        "lookback": (int, "The maximum number of past steps to read; by default, up to years."),
        "preset": (str, "The preset: default or paper."),
        "target_sensors": (list[str], "Forecast only this sensor; repeatable."),
    },
    "model_options": {
        "strategy": (str, "The multi-step strategy: multi-output, recursive, direct or hybrid."),
        "scaler": (str, "The scaler: zscore, minmax or none."),
        "bounds": (tuple[float, float], "The range of a reading, such as 0 100 or 0 inf."),
        "loss": (str, "The training loss: mae, mse, rmse or huber."),
    },
    "aggregation_options": {
        "group": (list[str], "A named sum of sensors, such as corridor=a,b,c; repeatable."),
        "every": (str, "Sum over periods of this frequency, such as D."),
    },
    "backtest_options": {
        "start": (str, "The first time to forecast; by default, the end of the training data."),
        "stride": (int, "The number of steps between origins."),
        "update_every": (str, "Update a copy of the model at this interval, such as 30D."),
    },
    "benchmark_options": {
        "models": (str, "Comma-separated model names; module:Class for a custom network."),
        "seeds": (int, "The number of seeds per trained model."),
        "lookback": (str, "The maximum number of past steps to read: 12 by default, or all."),
        "split": (str, "The windows to score: test or validation."),
        "fractions": (tuple[float, float], "The training and validation fractions of the windows."),
        "window": (int, "The number of input steps; 12 by default."),
        "horizon": (int, "The number of forecast steps; 12 by default."),
        "stride": (int, "The number of steps between scored windows."),
        "preset": (str, "The preset: default or paper."),
        "level": (list[float], "Also score the intervals of this level in percent; repeatable."),
        "baselines": (bool, "Include the models last and ha, as by default."),
        "out": (Path, "The directory for runs.csv and for the table of each dataset."),
    },
    "training_options": {
        "validation": (str, "The validation fraction, 0.125 by default, or its start time."),
        "refit": (bool, "Also learn from the validation span; by default, the preset decides."),
        "epochs": (int, "The number of epochs."),
        "max_steps": (int, "The maximum number of optimizer steps."),
        "time_limit": (float, "The time limit of a fit, in seconds."),
        "patience": (int, "Stop after this many epochs without a lower validation error."),
        "batch_size": (int, "The number of windows per optimizer step."),
        "lr": (float, "The peak learning rate."),
        "weight_decay": (float, "The weight decay; overrides the preset."),
        "device": (str, "The device: auto, cpu or cuda."),
        "precision": (str, "The training precision: auto, float32 or bfloat16."),
        "seed": (int, "The random seed."),
        "progress": (bool, "Show a progress bar on standard error."),
    },
}
