"""Train every recipe, and write the results file and the shipped weights.

    python -m benchmarks.accuracy.reproduce                   those that the file lacks
    python -m benchmarks.accuracy.reproduce 'r/*' '*/cnn/0'   only these, as task/model/seed
    python -m benchmarks.accuracy.reproduce --afresh          discard those runs, and retrain

Each run has one thread, and several run in parallel, which uses small CPUs best. Stop it at any
time: the same command (without --afresh) resumes from the last epoch.
"""

import multiprocessing
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from stn_utils.checkpoints.io import add_prefix, get_weights, write_checkpoint
from stn_utils.checkpoints.migrations import to_stored_names
from stn_utils.experiments.recipes import PRETRAINED_MODELS, RECIPES
from stn_utils.experiments.tasks import evaluation_set, get_weights_path, train
from stn_utils.layers import count_multiply_adds, count_parameters
from stn_utils.results import RESULTS, recorded_runs

from ..harness import build_parser, describe_machine, save_records
from .fingerprints import compute_fingerprint, fingerprints_match

Job = tuple[str, str, int]
CHECKPOINT_DIRECTORY = Path("runs")
COMPARED_TASKS = ("r", "rts", "p", "e", "tc", "addition")
COMPARED_MODELS = ("stn", "cnn", "fine-cnn", "parallel", "deep")


def get_seeds(task: str, model: str) -> range:
    if task == "signs":
        return range(3)
    if model.startswith("quick"):
        return range(5)
    if model.endswith(("-projective", "-tps")):  # the paper's affine networks stand for these
        return range(0)
    return range(3 if task in COMPARED_TASKS and model in COMPARED_MODELS else 1)


def list_jobs() -> list[Job]:
    jobs = [(t, m, seed) for t in RECIPES for m in RECIPES[t] for seed in get_seeds(t, m)]
    return sorted(jobs, key=lambda job: job[2])


def get_job(run: dict[str, Any]) -> Job:
    return run["task"], run["model"], run["seed"]


def is_current(run: dict[str, Any]) -> bool:
    """Whether a recorded run has the settings, size and behaviour that its recipe has now."""
    recipe = RECIPES.get(run["task"], {}).get(run["model"])
    return (
        recipe is not None
        and run["settings"].items() <= to_stored_names(recipe.get_hyperparameters()).items()
        and run["parameters"] == count_parameters(recipe.build_model())
        and fingerprints_match(run["fingerprint"], compute_fingerprint(run["task"], run["model"]))
    )


def get_checkpoint_path(job: Job) -> Path:
    return CHECKPOINT_DIRECTORY / ("-".join(map(str, job)) + ".safetensors")


def run_job(job: Job, device: str) -> dict[str, Any]:
    task, model, seed = job
    torch.set_num_threads(1)
    run = train(task, model, seed=seed, device=device, checkpoint=get_checkpoint_path(job))
    if seed == 0 and model in PRETRAINED_MODELS[task]:
        state = get_weights(run.model)
        float16_state = {k: v.half() if v.is_floating_point() else v for k, v in state.items()}
        write_checkpoint(
            get_weights_path(task, model), add_prefix("model", float16_state), {}, run.model
        )
    return {
        "task": task,
        "model": model,
        "seed": seed,
        "error": round(run.error, 2),
        "seconds": round(run.seconds, 1),
        "cpu_seconds": round(run.cpu_seconds, 1),
        "parameters": count_parameters(run.model),
        "multiply_adds": count_multiply_adds(run.model.cpu(), evaluation_set(task).images[:2]),
        "settings": to_stored_names(RECIPES[task][model].get_hyperparameters()),
        "fingerprint": compute_fingerprint(task, model),
        "machine": describe_machine(device),
    }


def _run_packed_job(arguments: tuple[Job, str]) -> dict[str, Any]:
    return run_job(*arguments)


def update_results(removed_jobs: list[Job], added_runs: list[dict[str, Any]]) -> None:
    runs = [run for run in recorded_runs() if get_job(run) not in removed_jobs] + added_runs
    save_records(RESULTS, sorted(runs, key=get_job))


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="the number of parallel runs"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--afresh", action="store_true")
    options = parser.parse_args()
    matches = (
        job
        for pattern in options.patterns
        for job in list_jobs()
        if fnmatch("/".join(map(str, job)), pattern)
    )
    jobs = list(dict.fromkeys(matches))
    if not jobs:
        parser.error(f"no task/model/seed matches {' '.join(options.patterns)}")
    if options.afresh:
        update_results(jobs, [])
        for job in jobs:
            get_checkpoint_path(job).unlink(missing_ok=True)
    finished = {get_job(run) for run in recorded_runs() if is_current(run)}
    pending = [(job, options.device) for job in jobs if job not in finished]
    print(f"{len(pending)} of {len(jobs)} runs to do", flush=True)
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for run in pool.imap_unordered(_run_packed_job, pending):
            update_results([get_job(run)], [run])
            get_checkpoint_path(get_job(run)).unlink()
            print(
                *get_job(run), f"error {run['error']:.2f}%  {run['cpu_seconds']:.0f} s", flush=True
            )


if __name__ == "__main__":
    main()
