import subprocess
import sys

import pandas as pd
import pytest

from stgraph.io.timestamps.calendar_names import parse_month_name
from tests.io.timestamps.assertions import assert_times_equal

# Listed independently of Babel, so that a change in its locale data cannot drop a spelling.
MONTH_NAMES = {
    1: "january januar jänner janvier enero gennaio januari janeiro",
    2: "february februar février fevrier febrero febbraio februari fevereiro",
    3: "march märz maerz mrz mars marzo maart mrt março",
    4: "april avril abril aprile",
    5: "may mai mayo maggio mei maio",
    6: "june juni juin junio giugno junho",
    7: "july juli juillet julio luglio julho",
    8: "august août aout agosto augustus",
    9: "september septembre septiembre settembre setembro",
    10: "october oktober octobre octubre ottobre outubro",
    11: "november novembre noviembre novembro",
    12: "december dezember décembre decembre diciembre dicembre dezembro",
}
WEEKDAY_NAMES = [
    "Mon Tue Wed Thu Fri Sat Sun",
    "Mon Tues Wednes Thur Fri Satur Sun",
    "Mon. Tues. Wed. Thurs. Fri. Sat. Sun.",
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "Mo Di Mi Do Fr Sa So",
    "Montag Dienstag Mittwoch Donnerstag Freitag Samstag Sonntag",
]
READ_WITHOUT_BABEL = """
import sys
sys.modules["babel"] = None  # Importing Babel now raises ImportError.
import stgraph as sg
print(len(sg.read(sys.argv[1])))
"""


@pytest.mark.parametrize(("month", "names"), MONTH_NAMES.items())
def test_month_names_and_prefixes_are_recognized(month, names):
    prefixes = {name[:length] for name in names.split() for length in range(3, len(name) + 1)}
    for prefix in prefixes - {"jui"}:
        assert parse_month_name(prefix) == month
        assert parse_month_name(f"{prefix.title()}.") == month


@pytest.mark.parametrize("word", ["jui", "ja", "", "janx", "jan1", "total"])
def test_ambiguous_or_unknown_month_is_rejected(word):
    assert parse_month_name(word) == -1


@pytest.mark.parametrize("names", WEEKDAY_NAMES)
@pytest.mark.parametrize("template", ["{name} {time:%d.%m.%Y}", "{time:%Y-%m-%d} {name} 00:00"])
def test_weekday_names_are_ignored(read_timestamps, names, template):
    times = pd.date_range("2024-01-15", periods=7)
    timestamps = [template.format(name=name, time=time) for name, time in zip(names.split(), times)]
    assert_times_equal(read_timestamps("date", timestamps), times)


@pytest.mark.slow
def test_numeric_dates_do_not_import_babel(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("time,north\n13/01/2024 00:00,1\n13/01/2024 01:00,2\n")
    command = [sys.executable, "-c", READ_WITHOUT_BABEL, str(path)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout.strip() == "2", process.stderr
