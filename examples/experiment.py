"""The command line, data loading and output that the example scripts share."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import stgraph as sg


class Experiment:
    """One run of an example script, configured by its command line.

    `--quick` trains for one step on simulated data, as a smoke test. Budgets are optimizer steps
    and not seconds, so that a slow network is not evaluated when it is only partly trained.

    Args:
        name: The name of the default output directory, below `results/`.
        dataset: The default of `--data`.
        max_steps: The default of `--max-steps`.
        seeds: The default of `--seeds`.
    """

    def __init__(self, name, dataset, max_steps, seeds):
        parser = argparse.ArgumentParser()
        parser.add_argument("--quick", action="store_true", help="smoke test on simulated data")
        parser.add_argument(
            "--data",
            default=dataset,
            help="a name in sg.datasets.NAMES, or a directory with readings.parquet and edges.csv",
        )
        parser.add_argument(
            "--max-steps", type=int, default=max_steps, help="optimizer steps per fit"
        )
        parser.add_argument("--time-limit", type=float, help="maximum seconds per fit")
        parser.add_argument("--seeds", type=int, default=seeds, help="number of seeds")
        parser.add_argument(
            "--out", type=Path, default=Path("results") / name, help="output directory"
        )
        options = parser.parse_args()
        self.is_quick = options.quick
        self.dataset = options.data
        self.output_directory = options.out
        self.seed_count = 1 if self.is_quick else options.seeds
        self.fit_options = {
            "max_steps": 1 if self.is_quick else options.max_steps,
            "time_limit": options.time_limit,
            "progress": False,
        }
        self.output_directory.mkdir(parents=True, exist_ok=True)

    def load_signal(self, simulation_options, **read_options):
        """Read the dataset, or with `--quick` return `sg.simulate(**simulation_options)`."""
        if self.is_quick:
            print("Simulated data: these results are not comparable with the paper.")
            return sg.simulate(**simulation_options)
        if self.dataset in sg.datasets.NAMES:
            return sg.datasets.load(self.dataset, **read_options)
        directory = Path(self.dataset)
        edges_path = directory / "edges.csv"
        graph = edges_path if edges_path.exists() else None
        return sg.read(directory / "readings.parquet", graph=graph, **read_options)

    def compare_models(self, signal, models, **options):
        """Call `sg.compare`, and raise an error if any fit failed."""
        table = sg.compare(signal, models, seeds=self.seed_count, **self.fit_options | options)
        if table.error.notna().any():
            raise RuntimeError(table.error.dropna().to_string())
        return table

    def save_table(self, name, table):
        """Print `table`, and write it to `name.csv`."""
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
        table.to_csv(self.output_directory / f"{name}.csv")

    def save_figure(self, name, ax):
        """Write the figure of `ax` to `name.png`, and close it."""
        ax.figure.savefig(self.output_directory / f"{name}.png", dpi=110)
        plt.close(ax.figure)
