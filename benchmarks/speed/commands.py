"""Whole processes: the quick recipe against PyTorch's tutorial, and each chapter."""

import statistics
from pathlib import Path

from ..harness import EXECUTE_NOTEBOOK, Process, Table, run_python


def time_tutorial() -> Table:
    def run_tutorial(workers: int, epochs: int) -> Process:
        return run_python(
            "-W", "ignore", "-m", "benchmarks.speed.tutorial", str(workers), str(epochs)
        )

    def run_quick_recipe(seed: int) -> Process:
        return run_python("-m", "stn_utils", "train", "mnist", "--device=cpu", f"--seed={seed}")

    def summarise_runs(runs: list[Process]) -> tuple[float, str]:
        errors = ", ".join(run.last_line.split()[-1].rstrip("%") for run in runs)
        return statistics.median(run.seconds for run in runs), errors

    workers = min((0, 1, 2, 4), key=lambda count: run_tutorial(count, 1).seconds)
    our_runs = [run_quick_recipe(seed) for seed in (0, 1)]
    tutorial_run = run_tutorial(workers, 20)
    our_runs += [run_quick_recipe(seed) for seed in (2, 3, 4)]
    seconds, errors = summarise_runs(our_runs)
    tutorial_seconds, tutorial_errors = summarise_runs([tutorial_run])
    return Table(
        "Wall time of the whole process, imports and scoring included: the median of five runs of "
        "ours, and one run of the tutorial's 20 epochs, between our second and third. The tutorial "
        f"has num_workers={workers}, which was the quickest of 0, 1, 2 and its own 4.",
        ["recipe", "seconds", "test error (%)", "speed-up"],
        [
            ["PyTorch's tutorial", f"{tutorial_seconds:.0f}", tutorial_errors, ""],
            ["train mnist", f"{seconds:.1f}", errors, f"{tutorial_seconds / seconds:.0f}×"],
        ],
    )


def time_chapters() -> Table:
    runs = {
        p.stem: run_python("-c", EXECUTE_NOTEBOOK, str(p))
        for p in Path("book").glob("[0-9]*.ipynb")
    }
    return Table(
        "Each notebook from top to bottom on the CPU, starting its kernel included.",
        ["chapter", "seconds", "peak memory (MB)"],
        [[name, f"{r.seconds:.0f}", f"{r.megabytes:.0f}"] for name, r in sorted(runs.items())],
    )
