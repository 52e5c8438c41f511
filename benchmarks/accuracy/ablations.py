"""Run ablations of the recipes on validation digits, and record each variant's error.

    python -m benchmarks.accuracy.ablations          those that races.json lacks
    python -m benchmarks.accuracy.ablations 'p/*'    only these, as task/network/variant

A run trains on the first 50,000 digits, on one thread, and is scored on five distortions of the
other 10,000: once as it ends, and once with its weights averaged over about its last 5% of steps.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from stn_utils import angle_of, distort, error_rate, load_mnist
from stn_utils.devices import autocast_bfloat16, use_seed
from stn_utils.experiments import networks
from stn_utils.experiments.augmentation import DigitAugmentation
from stn_utils.experiments.distortions import Distorted
from stn_utils.experiments.recipes import RECIPES
from stn_utils.experiments.tasks import VALIDATION_SIZE, load_splits
from stn_utils.layers import (
    block,
    count_multiply_adds,
    count_parameters,
    dense_head,
    fine_block,
)
from stn_utils.models import classifier, refiner
from stn_utils.results import RACES, races
from stn_utils.training.losses import ClassificationLoss
from stn_utils.training.trainer import Callback, Trainer

from ..harness import build_parser, describe_machine, save_records


class LateJitter(DigitAugmentation):
    """For a plain CNN: jitter after the distortion, as an STN with a probe has it."""

    def augment_batch(self, images: Tensor, labels: Tensor, enabled: bool) -> tuple[Tensor, Tensor]:
        images, labels = super().augment_batch(images, labels, enabled)
        return self.augment_glimpses(images, enabled), labels


class Bfloat16Loss(ClassificationLoss):
    def __call__(self, model: nn.Module, images: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        with autocast_bfloat16(images.device):
            logits, loss = super().__call__(model, images, *rest)
        return logits.float(), loss


class Variant(NamedTuple):
    """A recipe's epoch count, and a change to its network, its losses or its jitter."""

    epochs: float
    modify_network: Callable[[Any], object] = id
    hyperparameters: dict[str, float] = {}
    late_jitter: float = 0
    bfloat16: bool = False


def replace_classifier(build: Callable[[], nn.Module], stn: Any) -> None:
    stn.classifier = build()


def build_wide_classifier() -> nn.Sequential:
    return nn.Sequential(
        fine_block(1, 24),
        block(24, 48, pool=True),
        block(48, 96),
        block(96, 96, pool=True),
        dense_head(96 * 9, 224, 10),
    )


def deepen_cnn(cnn: nn.Sequential) -> None:
    del cnn[:]
    cnn += networks.deep_classifier(28, (80, 96, 64), 31)  # as many parameters as it had


def set_classifier_width(width: int, network: Any) -> None:
    """Give an STN or a plain CNN the same classifier."""
    if isinstance(network, nn.Sequential):
        del network[:]
        network += networks.scalable_classifier(width)
    else:
        network.classifier = networks.scalable_classifier(width)


def add_spline_stage(stn: Any) -> None:
    stn.classifier.insert(0, refiner("tps", size=networks.OUTPUT_SIZE))


def use_single_stage(stn: Any) -> None:
    stn.transformer = refiner("similarity", size=networks.OUTPUT_SIZE)


LABELS_ONLY = {"probe_weight": 0.0, "translation_weight": 0.0}
widen_classifier = partial(replace_classifier, build_wide_classifier)
deepen_classifier = partial(
    replace_classifier, partial(networks.deep_classifier, 24, (96, 128, 112), 64)
)
VARIANTS = {
    "r/stn/one look, short": Variant(6, use_single_stage, hyperparameters=LABELS_ONLY),
    "r/stn/three looks, short": Variant(6, hyperparameters=LABELS_ONLY),
    "r/stn/and the probe, short": Variant(6, hyperparameters={"translation_weight": 0}),
    "r/stn/as it is, short": Variant(6),
    "rts/stn/as it is, short": Variant(6),
    "rts/stn/strided classifier, short": Variant(6, partial(replace_classifier, classifier)),
    "rts/cnn/as it is, short": Variant(6),
    "rts/fine-cnn/as it is, short": Variant(6),
    "r/cnn/as it is, short": Variant(6),
    "r/cnn/late jitter, short": Variant(6, late_jitter=0.08),
    "tc/cnn/as it is, short": Variant(4),
    "tc/cnn/late jitter, short": Variant(4, late_jitter=0.015),
    "drawn/cnn/as it is, short": Variant(4),
    "drawn/cnn/late jitter, short": Variant(4, late_jitter=0.04),
    "p/stn/as it is": Variant(24),
    "p/stn/twice as long": Variant(48),
    "p/stn/wider": Variant(24, widen_classifier),
    "p/stn/bfloat16": Variant(24, bfloat16=True),
    "p/stn/deeper, in bfloat16": Variant(24, deepen_classifier, bfloat16=True),
    "p/cnn/deeper": Variant(24, deepen_cnn),
    "tc/stn/as it is": Variant(14),
    "r/stn/as it is": Variant(22),
    "r/stn/early jitter": Variant(22, hyperparameters={"jitter_glimpses": False}),
    "e/stn/as it is": Variant(18),
    "e/stn/spline stage": Variant(18, add_spline_stage),
    **{
        f"{task}/{model}/five convolutions, width {width}": Variant(
            epochs, partial(set_classifier_width, width)
        )
        for task, epochs, widths in [
            ("p", 24, (8, 16, 32)),
            ("rts", 22, (4, 8, 16)),
            ("tc", 14, (4, 8, 16)),
        ]
        for width in widths
        for model in ("stn", "cnn")
    },
}


@torch.no_grad()
def measure_residual_pose(stn: Any, rotated: Distorted) -> dict[str, float]:
    """Return the within-class angle spread in degrees, and the mean translation in pixels."""
    thetas = stn.transformer.theta(rotated.images)
    residual_angles = rotated.pose["angle"] + angle_of(thetas)
    spread = torch.stack(
        [residual_angles[rotated.labels == digit].std() for digit in range(10)]
    ).mean()
    mean_translation = 14 * thetas[:, :2, 2].mean(0).norm()
    return {"spread": round(float(spread), 1), "drift": round(float(mean_translation), 1)}


def build_ema_model(network: nn.Module, steps: int) -> tuple[nn.Module, Callback]:
    """Return a copy of `network`, and a callback that keeps it an EMA of the last 5% of steps."""
    averaged, update_ema = copy.deepcopy(network), get_ema_multi_avg_fn(1 - 20 / steps)
    means, latest = (
        [t for t in (*m.parameters(), *m.buffers()) if t.is_floating_point()]
        for m in (averaged, network)
    )
    return averaged, lambda *_: update_ema(means, latest, 0)


@cache
def build_validation_sets(task: str) -> list[Distorted]:
    digits, labels = (part[-VALIDATION_SIZE:] for part in load_mnist("train"))
    return [distort(task, digits, labels, seed=seed) for seed in range(5)]


def run_ablation(name: str, device: str) -> dict[str, Any]:
    task, model, _ = name.split("/")
    recipe, variant = RECIPES[task][model], VARIANTS[name]
    with use_seed(0):
        network = recipe.build_model()
        variant.modify_network(network)
    recipe = recipe.replace_hyperparameters({"epochs": variant.epochs, **variant.hyperparameters})
    if variant.late_jitter:
        changes: dict[str, Any] = {"jitter_std": variant.late_jitter, "jitter_glimpses": True}
        recipe = replace(recipe, augmentation=LateJitter(**vars(recipe.augmentation) | changes))
    if variant.bfloat16:
        recipe = replace(recipe, loss=Bfloat16Loss())
    training, _ = load_splits(task, validation=True)
    trainer = Trainer(network, *training, recipe, torch.device(device), cuda_graph=True)
    averaged, callback = build_ema_model(network, trainer.step_count)
    totals = trainer.fit(callback=callback)
    validation_sets = build_validation_sets(task)
    errors = [
        sum(error_rate(m, *validation_set[:2]) for validation_set in validation_sets) / 5
        for m in (network, averaged)
    ]
    return {
        "error": round(errors[0], 2),
        "averaged": round(errors[1], 2),
        **(
            measure_residual_pose(network.cpu(), validation_sets[0])
            if (task, model) == ("r", "stn")
            else {}
        ),
        "epochs": variant.epochs,
        "parameters": count_parameters(network),
        "multiply_adds": count_multiply_adds(network.cpu(), validation_sets[0].images[:2]),
        "cpu_seconds": round(totals.cpu_seconds) if device == "cpu" else None,
        "machine": describe_machine(device),
    }


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in VARIANTS:
        if name not in races() and any(fnmatch(name, pattern) for pattern in options.patterns):
            run = run_ablation(name, options.device)
            runs = races() | {name: run}  # read again: another process may have added a run
            save_records(RACES, dict(sorted(runs.items())))
            print(name, *list(run.items())[:-1], flush=True)


if __name__ == "__main__":
    main()
