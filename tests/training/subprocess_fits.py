"""Fits that tests run in subprocesses. They use the CPU, on which they repeat exactly."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch

import stgraph as sg
from stgraph.training.training_step import TrainingStep
from tests.helpers import make_transforms_without_dropout, replace_values


def fit_with_checkpoint(checkpoint, callbacks=()):
    return sg.Forecaster("mtgnn", window=6, horizon=3, dropout=0.2).fit(
        sg.simulate(5, 8, "h"),
        epochs=4,
        batch_size=32,
        checkpoint=checkpoint,
        callbacks=callbacks,
        device="cpu",
        progress=False,
    )


def fit_with_uneven_gaps():
    """Use SGD, whose steps are proportional to the gradients and so reveal a wrong factor."""
    traffic = replace_values(sg.simulate(5, 10, "h"), np.s_[20:120, :4], np.nan)
    transforms = make_transforms_without_dropout()
    model = sg.Forecaster(window=6, horizon=3, dropout=0.0, transforms=transforms)
    options = {"optimizer": "sgd", "lr": 0.05, "batch_size": 33}
    return traffic, model.fit(traffic[:200], epochs=2, device="cpu", progress=False, **options)


def record_collectives():
    """Enforce NCCL's rules: contiguous tensors, and the same calls in every process."""
    calls = []

    def wrap_collective(name, collective):
        def call_collective(tensor, *arguments):
            assert tensor.is_contiguous()
            assert tensor.dtype != torch.int16
            calls.append(f"{name} {tensor.dtype} {tuple(tensor.shape)}")
            return collective(tensor, *arguments)

        return call_collective

    for name in "broadcast", "all_reduce":
        setattr(torch.distributed, name, wrap_collective(name, getattr(torch.distributed, name)))
    return calls


def make_failing_step(step_count, fail):
    """Return a replacement for `TrainingStep.__call__` that calls `fail` once, after some steps."""
    take_step = TrainingStep.__call__
    calls = []

    def run_step(*arguments):
        calls.append(None)
        if len(calls) == step_count + 1:
            fail()
        take_step(*arguments)

    return run_step


if __name__ == "__main__":
    job = sys.argv[1]
    path = Path(sys.argv[2])
    if job == "kill":
        TrainingStep.__call__ = make_failing_step(12, lambda: os.kill(os.getpid(), signal.SIGKILL))
        fit_with_checkpoint(path)
    elif job == "resume":
        fit_with_checkpoint(path, [lambda row: print(row["epoch"])]).save(path.with_name("resumed"))
        fit_with_checkpoint(None).save(path.with_name("uninterrupted"))
    else:
        rank = os.environ["RANK"]
        collective_calls = record_collectives()
        traffic, model = fit_with_uneven_gaps()
        (path / f"calls{rank}.txt").write_text("\n".join(collective_calls))
        model.save(path / f"rank{rank}.stgraph")
        model.evaluate(traffic).to_csv(path / f"scores{rank}.csv", index=False)
