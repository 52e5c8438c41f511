"""Find small flowers in large scenes for a frozen ResNet-18, with chapter 17's functions.

    python -m benchmarks.accuracy.small_objects IMAGENET FLOWERS

It takes about a quarter of an hour on one core.
"""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import resize

from stn_utils import warp
from stn_utils.devices import use_seed
from stn_utils.layers import block, count_multiply_adds
from stn_utils.localisers import HeatMapLocaliser
from stn_utils.pictures.backbone import fit_linear_head

from ..harness import Table, build_parser, load_chapter_code, report_table
from .photo_sets import (
    FLOWERS_HELP,
    IMAGENET_HELP,
    apply_in_batches,
    compute_accuracy,
    detach_head,
    split_flowers,
    split_imagenet,
)

CHAPTER = load_chapter_code("book/17-pretrained-models.ipynb")
SCENE_COUNT = 100
THUMBNAIL_SIDE = 160  # for the transformers on frozen features


def build_classifier(flowers: Tensor, labels: Tensor, backgrounds: Tensor) -> nn.Sequential:
    """A frozen ResNet-18 with a linear head, whose last class is "no flower"."""
    backbone = CHAPTER["load_classifier"]("resnet18.a1_in1k")
    detach_head(backbone)
    class_count, negatives = len(labels.unique()) + 1, backgrounds[::7]
    negatives = torch.cat([negatives, resize(negatives[:, :, 84:140, 84:140], 224)])
    features = apply_in_batches(backbone, torch.cat([flowers, negatives]))
    labels = torch.cat([labels, torch.full((len(negatives),), class_count - 1)])
    head = fit_linear_head(features, labels, class_count)
    return nn.Sequential(backbone, head).requires_grad_(False)


class FrozenFeatures(nn.Module):
    """The ResNet-18's first three stages, which stay in eval mode."""

    def __init__(self) -> None:
        super().__init__()
        self.normalise, self.network = CHAPTER["load_classifier"]("resnet18.a1_in1k")

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        images = self.normalise(images).contiguous(memory_format=torch.channels_last)
        options = {"indices": [3], "stop_early": True, "intermediates_only": True}
        return self.network.eval().forward_intermediates(images, **options)[0]


def build_pretrained_transformer() -> nn.Module:
    heat_map = HeatMapLocaliser(3, THUMBNAIL_SIDE, 32)
    heat_map.layers = nn.Sequential(FrozenFeatures(), block(256, 32))
    return CHAPTER["build_transformer"](heat_map)


def train_transformers(
    classifier: nn.Module, flowers: Tensor, labels: Tensor, backgrounds: Tensor
) -> dict[str, Any]:
    small, medium, large = (
        CHAPTER["build_scene_sampler"](flowers, backgrounds, side)
        for side in (64, THUMBNAIL_SIDE, 448)
    )
    from_scratch = CHAPTER["build_transformer"](HeatMapLocaliser(3, 64, 32))
    CHAPTER["train_on_poses"](from_scratch, small, steps=2000, lr=1e-3)
    untrained = build_pretrained_transformer()
    supervised = CHAPTER["train_on_poses"](copy.deepcopy(untrained), medium, steps=500)
    cold, fine_tuned = (
        CHAPTER["train_on_task"](copy.deepcopy(start), classifier, large, labels, steps, lr)
        for start, steps, lr in [(untrained, 160, 4e-3), (supervised, 60, 1e-4)]
    )
    transformers = {
        "pose loss, from scratch": from_scratch,
        "untrained": untrained,
        "task loss alone": cold,
        "pose loss": supervised,
        "pose loss, then task loss": fine_tuned,
    }
    return {name: transformer.eval() for name, transformer in transformers.items()}


@torch.no_grad()
def score_scene(
    classifier: nn.Module, transformers: dict[str, Any], scene: Tensor, theta: Tensor
) -> Any:
    """For each method: the flower classes' probabilities, and whether a window hit the flower."""

    def classify_crops(crops: Tensor) -> Tensor:
        return apply_in_batches(classifier, crops).softmax(1)[:, :-1]

    tiles = scene[0].unfold(1, 224, 112).unfold(2, 224, 112).flatten(1, 2).transpose(0, 1)
    by_tile = classify_crops(tiles).unflatten(0, (7, 7))
    results: dict[str, tuple[Tensor, Tensor | None]] = {
        "downsampled": (classify_crops(resize(scene, 224))[0], None),
        "16 tiles": (by_tile[::2, ::2].amax((0, 1)), None),
        "49 overlapping tiles": (by_tile.amax((0, 1)), None),
    }
    for name, transformer in transformers.items():
        glimpse, window = CHAPTER["extract_glimpses"](transformer, scene)
        distance, radius = (window - theta)[0, :, 2].norm(), theta[0, :, :2].det().sqrt()
        results[name] = classify_crops(glimpse)[0], distance < radius / 2
    results["the true window"] = classify_crops(warp(scene, theta, 224))[0], None
    return results


def measure_accuracy(imagenet: Path, flower_directory: Path) -> Table:
    backgrounds, test_backgrounds = (split.load_squares() for split in split_imagenet(imagenet))
    training, test = split_flowers(flower_directory)
    flowers = training.load_squares()
    classifier = build_classifier(flowers, training.labels, backgrounds)
    with use_seed(0):
        transformers = train_transformers(classifier, flowers, training.labels, backgrounds)
        sample_scenes = CHAPTER["build_scene_sampler"](test.load_squares(), test_backgrounds, 896)
        scores, indices = [], []
        for _ in range(SCENE_COUNT):
            scene, theta, index = sample_scenes(1)
            scores.append(score_scene(classifier, transformers, scene, theta))
            indices.append(index)
    labels, rows = test.labels[torch.cat(indices)], []
    cost = count_multiply_adds(classifier, flowers[:1])
    for name in scores[0]:
        probabilities, hits = zip(*(score[name] for score in scores))
        macs = cost * (int(name.split()[0]) if "tiles" in name else 1)
        macs += count_multiply_adds(transformers[name], flowers[:1]) if name in transformers else 0
        rows.append(
            [
                name,
                compute_accuracy(torch.stack(probabilities), labels),
                round(100 * sum(map(int, hits)) / len(hits)) if name in transformers else "",
                f"{macs / 1e9:.1f}",
            ]
        )
    return Table(
        f"{SCENE_COUNT} scenes of 896 × 896, each with one of five types of flower, so chance is "
        "20%. The classifier is the frozen ResNet-18 with a linear head, which has a sixth class "
        "for tiles with no flower. The transformer from scratch had 2,000 steps. The others make "
        f"their heat map from the ResNet's frozen features of a {THUMBNAIL_SIDE}-pixel thumbnail, "
        "and had 500 steps of 16 scenes on the pose loss, or about the same time on the task loss: "
        "160 steps of 8. Fine-tuning had 60 of those. A window has found the flower if its centre "
        "is within half the disc's radius. One seed.",
        ["method", "accuracy (%)", "found (%)", "MACs (billions)"],
        rows,
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("imagenet", type=Path, help=IMAGENET_HELP)
    parser.add_argument("flowers", type=Path, help=FLOWERS_HELP)
    options = parser.parse_args()
    report_table("small-objects", measure_accuracy(options.imagenet, options.flowers))


if __name__ == "__main__":
    main()
