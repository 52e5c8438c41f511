"""How an STN and a CNN scale with the number of training digits and the canvas size.

python -m benchmarks.accuracy.scaling few-digits large-canvas

On one core the first takes 20 minutes, and the second 45.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stn_utils import distort, error_rate, evaluation_set, load_mnist, theta_from_motion, warp
from stn_utils.devices import choose_device, use_seed
from stn_utils.experiments.distortions import distort_clutter
from stn_utils.experiments.recipes import RECIPES
from stn_utils.layers import count_multiply_adds
from stn_utils.results import rival
from stn_utils.training.augmentations import Augmentation, apply_spline_jitter, sample_uniform
from stn_utils.training.recipe import Recipe
from stn_utils.training.trainer import Trainer

from ..harness import Table, build_parser, report_table

SEEDS = (0, 1)
SAMPLE_COUNT = 120_000


def _build_model(recipe: Recipe, seed: int) -> nn.Module:
    with use_seed(seed):
        return recipe.build_model()


def _train_model(
    network: nn.Module, data: tuple[Tensor, Tensor], recipe: Recipe, seed: int
) -> None:
    Trainer(network, *data, recipe, choose_device(), seed=seed, cuda_graph=True).fit()


class PoseAugmentation(Augmentation):
    """Augmentation for digits that are already distorted: a small similarity, and spline jitter."""

    def augment_batch(self, images: Tensor, labels: Tensor, enabled: bool) -> tuple[Tensor, Tensor]:
        if not enabled:
            return images, labels
        theta = theta_from_motion(
            images.shape[2:],
            angle=sample_uniform(-15, 15, images),
            scale=sample_uniform(0.9, 1.1, images),
            shift=sample_uniform(-3, 3, images, 2),
        )
        return apply_spline_jitter(warp(images, theta), 0.03), labels


def measure_sample_efficiency() -> Table:
    digits, labels = load_mnist("train")
    test = evaluation_set("rts")[:2]

    def train_and_score(model: str, count: int, seed: int) -> float:
        recipe, subset = RECIPES["rts"][model], slice(seed * count, (seed + 1) * count)
        distorted = distort("rts", digits[subset], labels[subset], seed=seed + 1)[:2]
        recipe = recipe.replace_hyperparameters({"epochs": SAMPLE_COUNT / count, "batch_size": 100})
        recipe = replace(recipe, augmentation=PoseAugmentation())
        _train_model(network := _build_model(recipe, seed), distorted, recipe, seed)
        return round(error_rate(network, *test), 2)

    rows = [
        [
            count,
            *(
                [train_and_score(model, count, seed) for seed in SEEDS]
                for model in ("stn", rival("rts"))
            ),
        ]
        for count in (300, 1000, 3000, 10_000, 30_000)
    ]
    method = (
        "The two networks for rts. Each training digit is distorted once. Both networks then get "
        "the same data augmentation: up to 15° of rotation, 10% of scale and 3 pixels of "
        f"translation, and an elastic distortion. Every run sees {SAMPLE_COUNT:,} training "
        "samples. The small dots are two seeds, each with its own digits."
    )
    return Table(method, ["digits", "STN error (%)", "CNN error (%)"], rows)


def _adapt_to_canvas(stn: Any, canvas: int) -> None:
    """Keep the heat map's cells, and the first window, at their size in pixels."""
    first_stage = stn.transformer.stages[0]
    first_stage.window, first_stage.localiser.look = 24 / canvas, 32 * canvas // 60


@torch.no_grad()
def _measure_miss_rate(stn: Any, images: Tensor, shifts: Tensor) -> float:
    """The percentage of windows whose centre is over half a digit's frame from the digit's."""
    thetas = torch.cat([stn.transformer.theta(batch) for batch in images.split(250)])
    distances = (images.shape[-1] / 2 * thetas[:, :2, 2] - shifts).norm(dim=1)
    return round(100 * float((distances > 14).float().mean()), 2)


def measure_canvas_scaling() -> Table:
    digits, labels = load_mnist("train")
    test = [part[:5000] for part in load_mnist("test")]
    recipes = [RECIPES["tc"][model] for model in ("stn", "cnn")]
    networks = [[_build_model(recipe, seed) for seed in SEEDS] for recipe in recipes]
    rows = []
    for canvas in (60, 120, 180, 240):
        add_clutter = partial(
            distort_clutter, canvas=canvas, distractor_count=6 * (canvas // 60) ** 2
        )
        with use_seed(0):
            images, test_labels, pose = add_clutter(*test)
        for stn in networks[0]:
            _adapt_to_canvas(stn, canvas)
        errors, multiply_adds = [], []
        for recipe, runs in zip(recipes, networks):
            fine_tuning = {"epochs": 0.5, "batch_size": 100, "lr": 0.003, "muon_lr": 0.02}
            changes = {"distortion": add_clutter} | (fine_tuning if canvas > 60 else {"epochs": 6})
            for seed, network in zip(SEEDS, runs):
                _train_model(
                    network,
                    (digits, labels),
                    recipe.replace_hyperparameters(changes),
                    seed + canvas,
                )
            errors.append([round(error_rate(network, images, test_labels), 2) for network in runs])
            multiply_adds.append(round(count_multiply_adds(runs[0].cpu(), images[:2]) / 1e6, 1))
        miss_rates = [_measure_miss_rate(stn.cpu(), images, pose["shift"]) for stn in networks[0]]
        rows.append([canvas, *errors, *multiply_adds, miss_rates])
    method = (
        "The two networks for tc, with as many scraps to the area on every canvas. Each learns "
        "for six epochs at 60 pixels, then for half an epoch at each larger size in turn, and is "
        "scored on 5,000 test digits. The small dots are two seeds."
    )
    header = ["canvas", "STN error (%)", "CNN error (%)", "STN multiply-adds (M)", "CNN's (M)"]
    return Table(method, [*header, "windows over 14 pixels off (%)"], rows)


EXPERIMENTS = {"few-digits": measure_sample_efficiency, "large-canvas": measure_canvas_scaling}


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    torch.set_num_threads(1)
    for name in parser.parse_args().names:
        report_table(name, EXPERIMENTS[name](), choose_device().type)


if __name__ == "__main__":
    main()
