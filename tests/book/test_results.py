from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks.accuracy.reproduce import COMPARED_TASKS, get_job, is_current, list_jobs
from stn_utils import angle_of, error_rate, evaluation_set, load_signs, pretrained
from stn_utils.experiments.data import ASSETS
from stn_utils.experiments.distortions import distort_similarity
from stn_utils.experiments.recipes import PRETRAINED_MODELS, RECIPES
from stn_utils.paper import PUBLISHED
from stn_utils.results import recorded_runs, result, rival, timings
from stn_utils.training import optimiser, trainer

BUDGET = ["epochs", "batch_size", "lr", "matrix_lr", "localiser_factor", "jitter", "pen"]


def test_recorded_runs_are_current_for_every_recipe_and_seed():
    runs = recorded_runs()
    assert not [get_job(run) for run in runs if not is_current(run)]
    assert sorted(map(get_job, runs)) == sorted(list_jobs())


def change_recipe(monkeypatch, **changes):
    monkeypatch.setitem(RECIPES["r"], "stn", RECIPES["r"]["stn"].replace_hyperparameters(changes))


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: change_recipe(patch, distortion=partial(distort_similarity, angle=85)),
        lambda patch: patch.setattr(optimiser, "WEIGHT_DECAY", 0.03),
        lambda patch: patch.setattr(optimiser, "MOMENTUM", 0.85),
        lambda patch: patch.setattr(trainer, "WARM_UP_FRACTION", 0.2),
        lambda patch: patch.setattr(trainer, "MIN_SAMPLE_WEIGHT", 0.5),
        lambda patch: change_recipe(patch, translation_weight=2),
    ],
)
def test_is_current_detects_a_change_outside_the_hyperparameters(change, monkeypatch):
    run = next(run for run in recorded_runs() if get_job(run) == ("r", "stn", 0))
    assert is_current(run)
    change(monkeypatch)
    assert not is_current(run)


@pytest.mark.parametrize(
    ("task", "model"), [(t, m) for t in PRETRAINED_MODELS for m in PRETRAINED_MODELS[t]]
)
def test_pretrained_weights_score_the_recorded_error(task, model):
    if task == "signs":
        try:
            load_signs("test", download=False)
        except FileNotFoundError:
            pytest.skip("the signs have not been downloaded")
    network = pretrained(task, model)
    assert not network.training
    error = error_rate(network, *evaluation_set(task)[:2])
    assert error == pytest.approx(result(task, model).errors[0], abs=0.05)  # stored in float16


def test_pretrained_weights_fit_in_12_megabytes():
    assert sum(path.stat().st_size for path in (ASSETS / "weights").iterdir()) < 12e6


@pytest.mark.parametrize("task", [*COMPARED_TASKS, "mnist", "drawn"])
def test_cnn_baseline_had_the_stns_budget(task):
    runs = [r for r in recorded_runs() if r["task"] == task and r["model"] in ("stn", rival(task))]
    stn, cnn = ([run for run in runs if run["model"] == name] for name in ("stn", rival(task)))
    budgets = [
        [(run["seed"], [run["settings"].get(name) for name in BUDGET]) for run in group]
        for group in (stn, cnn)
    ]
    assert budgets[0] == budgets[1]
    assert cnn[0]["parameters"] == pytest.approx(stn[0]["parameters"], rel=0.02)
    assert stn[0]["parameters"] <= 400_000 and stn[0]["settings"]["epochs"] <= 64


def test_readme_matches_the_recorded_results():
    readme = " ".join((Path(__file__).parents[2] / "README.md").read_text("utf-8").split())

    def format_row(name, errors):
        return f"| {name} | {' | '.join(errors)} |"

    tasks, signs = COMPARED_TASKS[:-1], result("signs")
    (_, tutorial_seconds, tutorial_error, _), (_, our_seconds, _, ratio) = timings()["tutorial"][
        "rows"
    ]
    *generated, (_, _, aligned, _, align_ms, sift, _, sift_ms) = timings()["aligning"]["rows"]
    _, pair_count, _, wrong_count, _, _, sift_wrong_count, _ = zip(*generated)
    median_error = timings()["canonicaliser-angles"]["rows"][0][2]
    resnet50 = {row[0]: row[3] for row in timings()["canonicaliser-costs"]["rows"]}
    claims = [
        f"median error of {median_error}°",
        f"from {resnet50['rotated']}% to {resnet50['canonicaliser']}%",
        f"the true angles give {resnet50['true angle']}%",
        f"at most {max(result(task).epochs for task in tasks)} epochs",
        format_row("our STN", (str(result(task)) for task in tasks)),
        format_row("a CNN of the same size", (str(result(task, rival(task))) for task in tasks)),
        format_row("the paper's best", (str(min(PUBLISHED[task].values())) for task in tasks)),
        f"times the computation has {result('p', 'deep-cnn')} (one seed)",
        f"two transformers reach {result('addition', 'parallel').error:.2f}",
        f"{round(signs.parameters, -3):,} parameters has {signs.error:.2f}%",
        f"CNN {result('signs', 'cnn').error:.2f}%",
        f"in {our_seconds} s",
        f"takes {tutorial_seconds} s there for its 20 epochs, {ratio[:-1]} times as long",
        f"ends at {100 - float(tutorial_error.split(',')[0]):.1f}%",
        f"registers {aligned} of 20 real pairs of photos within 5 pixels, in {align_ms} ms",
        f"SIFT gets {sift}, in {sift_ms} ms",
        f"On {sum(pair_count)} generated pairs",
        f"wrong theta for {sum(wrong_count)}, and SIFT for {sum(sift_wrong_count)}",
    ]
    assert not [claim for claim in claims if claim not in readme]


@torch.no_grad()
def test_pretrained_tc_window_centres_on_the_digit():
    images, _, pose = evaluation_set("tc")
    centres = 30 * pretrained("tc").transformer.theta(images)[:, :, 2]
    assert ((centres - pose["shift"]).norm(dim=1) <= 3).float().mean() >= 0.95


@torch.no_grad()
def test_pretrained_r_removes_two_thirds_of_the_rotation():
    images, labels, pose = evaluation_set("r")
    residual_angles = pose["angle"] + angle_of(pretrained("r").transformer.theta(images))
    before, after = (
        sum(a[labels == d].std() for d in range(10)) for a in (pose["angle"], residual_angles)
    )
    assert after <= before / 3


def test_pretrained_names_the_choices():
    with pytest.raises(ValueError, match="unknown task 'x'; choose from mnist"):
        pretrained("x")
