"""Run the programs of the current manual, and those of the released manual, with short fits."""

import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import stgraph as sg
from stgraph import cli
from stgraph.exceptions import MissingDependencyError

ROOT = Path(__file__).parents[1]
RELEASED_MANUAL = ROOT / "tests/fixtures/released-manual"
NIGHTLY_TUTORIAL = "docs/tutorials/every-night.md"
FAST_PAGES = {ROOT / "README.md"}


def read_code_blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def find_python_pages(manual_root: Path) -> list:
    """Return a pytest parameter for each page under `manual_root` that has a Python block."""
    return [
        pytest.param(
            page,
            id=page.relative_to(manual_root).as_posix(),
            marks=() if page in FAST_PAGES else pytest.mark.slow,
        )
        for pattern in ("README.md", "docs/**/*.md", "datasets/*.md")
        for page in sorted(manual_root.glob(pattern))
        if read_code_blocks(page, "python")
    ]


def run_python_blocks(page: Path) -> None:
    """Run the blocks in one namespace, and skip at the first that lacks an optional dependency."""
    namespace = {"__name__": "page"}
    for number, block in enumerate(read_code_blocks(page, "python"), start=1):
        if "import onnxruntime" in block:
            pytest.importorskip("onnxruntime")
        try:
            exec(compile(block, f"<{page.name}, block {number}>", "exec"), namespace)
        except MissingDependencyError as error:
            pytest.skip(str(error))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that holds the data files of a clone."""
    shutil.copytree(ROOT / "datasets", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.fixture
def fitted_models(monkeypatch):
    """Limit every fit to two optimizer steps, and collect the models."""
    original_fit = sg.Forecaster.fit
    models = []

    def fit_two_steps(self, *arguments, **options):
        models.append(self)
        return original_fit(self, *arguments, **options | {"max_steps": 2, "progress": False})

    monkeypatch.setattr(sg.Forecaster, "fit", fit_two_steps)
    return models


@pytest.mark.parametrize("page", find_python_pages(ROOT))
def test_current_page_runs(page, working_directory, fitted_models):
    run_python_blocks(page)
    assert fitted_models


@pytest.mark.parametrize("page", find_python_pages(RELEASED_MANUAL))
def test_released_page_runs(page, working_directory, fitted_models):
    run_python_blocks(page)
    assert fitted_models


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manual_root", "figure_name"),
    [
        pytest.param(ROOT, "explanation.png", id="current"),
        pytest.param(RELEASED_MANUAL, "why.png", id="released"),
    ],
)
def test_nightly_commands_run(manual_root, figure_name, working_directory, monkeypatch):
    script = "".join(read_code_blocks(manual_root / NIGHTLY_TUTORIAL, "sh"))
    script = re.sub(r"--time-limit \d+", "--max-steps 20", script.replace("\\\n", " "))
    for command in filter(None, script.splitlines()):
        arguments = shlex.split(command, comments=True)
        assert arguments[0] == "stgraph"
        monkeypatch.setattr(sys, "argv", arguments)
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        assert exit_info.value.code == 0, command

    assert "s9" in set(pd.read_csv("forecast.csv").sensor)
    alerts = pd.read_csv("alerts.csv")
    assert {("s3", "stuck"), ("s5", "low")} <= set(zip(alerts.sensor, alerts.kind))
    assert pd.read_csv("filled.csv").notna().all(axis=None)
    assert set(pd.read_csv("totals.csv").sensor) == {"north", "south"}
    assert (working_directory / figure_name).stat().st_size > 0


def test_api_reference_covers_networks():
    page = (ROOT / "docs/reference/api/models.md").read_text("utf-8")
    documented_names = set(re.findall(r"^::: \S+\.(\w+)$", page, re.MULTILINE))
    assert documented_names == set(sg.models.__all__)


def test_api_reference_covers_top_level_names():
    api_pages = [page.read_text("utf-8") for page in ROOT.glob("docs/reference/api/*.md")]
    documented_paths = set(re.findall(r"^::: (\S+)$", "\n".join(api_pages), re.MULTILINE))
    # The page of a subpackage lists its exports, some of which are top-level names too.
    subpackage_exports = {*sg.nn.__all__, *sg.datasets.__all__}
    for name in set(sg.__all__) - subpackage_exports:
        if isinstance(getattr(sg, name), types.ModuleType):
            assert (ROOT / f"docs/reference/api/{name}.md").is_file()
        else:
            assert f"stgraph.{name}" in documented_paths


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "datasets/README.md"])
def test_links_outside_the_site_resolve(page):
    """The site build checks only the pages under docs/."""
    path = ROOT / page
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text("utf-8"))
    assert targets
    assert [target for target in targets if not (path.parent / target).exists()] == []
