"""Conversion of command-line options to keyword arguments of the library."""

import csv
import re
from typing import Any

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError

type Options = dict[str, Any]


def convert_options(options: Options) -> Options:
    """Return `options` with the names and types that the library expects."""
    options = dict(options)
    if "header" in options:
        options["header"] = _parse_header(str(options["header"]))
    if "validation" in options:
        options["validation"] = parse_split(str(options["validation"]))
    for name in "every", "update_every":
        if options.get(name, "").isdecimal():
            options[name] = int(options[name])
    if "group" in options:
        options["groups"] = _parse_sensor_groups(options.pop("group"))
    if "distances" in options:
        if "graph" in options:
            raise InvalidArgumentError("Pass either --graph or --distances, not both.")
        options["graph"] = sg.Graph.from_distances(options.pop("distances"))
    return options


def parse_split(text: str) -> float | str:
    """Return a fraction as a number. Any other text is a time."""
    return float(text) if re.fullmatch(r"0|0?\.\d+", text) else text


def _parse_header(text: str) -> int | bool:
    if text.isdecimal():
        return int(text)
    if text.lower() == "false":
        return False
    raise InvalidArgumentError(f"--header must be a row index or False, got {text!r}.")


def _parse_sensor_groups(definitions: list[str]) -> dict[str, list[str]]:
    """Parse `name=a,b` strings. Repeated names are merged, and ids are quoted as in CSV."""
    groups: dict[str, list[str]] = {}
    for definition in definitions:
        name, separator, sensors = definition.partition("=")
        if not separator:
            raise InvalidArgumentError(
                f"--group must be a name and its sensors, such as north=a,b, got {definition!r}."
            )
        groups.setdefault(name, []).extend(next(csv.reader([sensors], skipinitialspace=True)))
    return groups
