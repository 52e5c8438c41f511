"""Each task's recipes, by name. `train` takes a task's first recipe by default."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from .. import paper
from ..training.augmentations import PhotoAugmentation
from ..training.losses import AuxiliaryLoss
from ..training.recipe import Recipe, TrainingConfig
from . import networks
from .augmentation import DigitAugmentation
from .distortions import DISTORTIONS

RECIPES: dict[str, dict[str, Recipe]] = {task: {} for task in [*DISTORTIONS, "signs"]}


def _register(
    task: str,
    builders: dict[str, Callable[[], nn.Module]],
    epochs: float,
    *,
    jitter_std: float = 0.0,
    synthetic_fraction: float = 0.0,
    **learning_rates: float,
) -> None:
    """Add a digit task's networks to `RECIPES`, all with one budget and one augmentation."""
    config = TrainingConfig(epochs, localiser_factor=0.2, augmentation_end_fraction=0.9)
    augmentation = DigitAugmentation(DISTORTIONS[task], jitter_std, False, synthetic_fraction)
    for name, build_model in builders.items():
        recipe = Recipe(build_model, config, augmentation)
        RECIPES[task][name] = recipe.replace_hyperparameters(learning_rates)


_large_cnn = partial(networks.large_canvas_cnn, 400)
_small_cnn = partial(networks.pooled_cnn, 136)

_register("mnist", {"quick": networks.quick_stn, "quick-cnn": networks.quick_cnn}, 1)
_register(
    "mnist",
    {"stn": networks.upright_stn, "cnn": partial(networks.strided_cnn, 76)},
    20,
    jitter_std=0.08,
)
_register(
    "r",
    {"stn": networks.rotation_stn, "cnn": partial(networks.pooled_cnn, 160)},
    22,
    jitter_std=0.08,
)
_register(
    "r",
    {
        "everywhere": networks.deep_stn,
        "input-only": partial(networks.deep_stn, on_features=False),
        "inside-only": partial(networks.deep_stn, on_input=False),
        "nowhere": partial(networks.deep_stn, on_input=False, on_features=False),
    },
    3,
)
_register(
    "rts",
    {"stn": networks.rts_stn, "cnn": _large_cnn, "fine-cnn": networks.fine_canvas_cnn},
    22,
    jitter_std=0.03,
)
_register(
    "p",
    {
        "stn": partial(networks.iterated_stn, "projective"),
        "cnn": _small_cnn,
        "deep-cnn": partial(networks.deep_classifier, 28, (96, 128, 112), 40),
    },
    54,
    jitter_std=0.04,
)
_register(
    "e", {"stn": partial(networks.iterated_stn, "affine"), "cnn": _small_cnn}, 18, jitter_std=0.08
)
_register("tc", {"stn": networks.clutter_stn, "cnn": _large_cnn}, 14, jitter_std=0.03)
_deep_stn = partial(networks.clutter_stn, partial(networks.scalable_classifier, 16))
_register("tc", {"deep": _deep_stn}, 28, jitter_std=0.03)
_register("tc", {"conv": networks.conv_attention}, 5)
_register("addition", {"stn": networks.addition_stn, "cnn": networks.addition_cnn}, 6)
_register("addition", {"parallel": networks.parallel_addition_stn}, 12)
_register("tc40", {"stn": networks.dense_attention}, 5)
_register(
    "drawn",
    {"stn": networks.drawing_stn, "cnn": partial(networks.large_canvas_cnn, 656)},
    9,
    jitter_std=0.08,
    synthetic_fraction=0.6,
)

for _task, _name in [("r", "stn"), ("tc", "stn"), ("tc", "deep"), ("drawn", "stn")]:  # with a probe
    _recipe = RECIPES[_task][_name].replace_hyperparameters({"jitter_glimpses": True})
    RECIPES[_task][_name] = replace(_recipe, loss=AuxiliaryLoss(translation_weight=5.0))

for _task, _names in paper.PUBLISHED.items():
    for _name in _names:
        _builders: dict = {f"paper-{_name}": partial(paper.build_network, _task, _name)}
        _register(_task, _builders, 30 if "fcn" in _name else 8, lr=0.003, muon_lr=0.03)


def _sign_recipe(stage_count: int, widths: list[int], *, quick: bool) -> Recipe:
    if quick:
        augmentation = PhotoAugmentation(
            affine_std=0.03, spline_std=0, brightness_std=0.3, shadow_std=0.1,
            blur_probability=0, erasing_probability=0,
        )  # fmt: skip
    else:
        augmentation = PhotoAugmentation(
            glimpse_affine_std=0.03, brightness_std=0.3, shadow_std=0.3, saturation_std=0.4,
            overexposure_probability=0.2, blur_probability=0.4, erasing_probability=0.4,
        )  # fmt: skip
    epochs = 1.5 if quick else 12
    config = TrainingConfig(epochs, 128, muon_lr=0.03, localiser_factor=0.4, balance_classes=True)
    build_model = partial(networks.sign_model, stage_count, widths)
    return Recipe(build_model, config, augmentation, AuxiliaryLoss(bfloat16=True))


RECIPES["signs"] = {
    "stn": _sign_recipe(2, [32, 64, 96, 128, 128], quick=False),
    "cnn": _sign_recipe(0, [32, 64, 112, 144, 168], quick=False),
    "quick": _sign_recipe(1, [16, 48, 96, 128], quick=True),
    "quick-cnn": _sign_recipe(0, [16, 48, 112, 160], quick=True),
}

PRETRAINED_MODELS = {task: ["stn"] for task in RECIPES}
PRETRAINED_MODELS["r"] += ["everywhere"]
PRETRAINED_MODELS["tc"] += ["deep", "conv"]
PRETRAINED_MODELS["addition"] += ["parallel"]
PRETRAINED_MODELS["drawn"] += ["cnn"]
PRETRAINED_MODELS["signs"] += ["cnn", "quick-cnn"]
