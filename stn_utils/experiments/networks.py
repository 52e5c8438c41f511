"""The networks of the book's tasks, and their baseline CNNs."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import block, dense_head, fine_block, first_block
from ..localisers import ConvLocaliser, DenseLocaliser
from ..models import GLIMPSE_SIZE, STN, classifier, finder, refiner
from ..pictures.network import INPUT_CHANNELS, FixedWindow, PictureModel, photo_classifier
from ..transformer import IteratedTransformer, ParallelTransformers, SpatialTransformer
from .signs import CLASSES, IMAGE_SIZE

OUTPUT_SIZE = (24, 24)  # of the glimpse that the classifier reads

# Every recipe was tuned and measured without antialiasing, which is also faster.
plain_transformer = partial(SpatialTransformer, antialias=False)


class STNWithProbe(STN):
    """An STN with a linear `probe` on its 24 x 24 glimpse, for an `AuxiliaryLoss`."""

    def __init__(self, transformer: nn.Module, classifier: nn.Module) -> None:
        super().__init__(transformer, classifier)
        self.probe = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(12 * 12, 10))

    def glimpse(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The transformer's output and its theta."""
        return self.transformer(images, return_theta=True)


class SumOfDigits(nn.Module):
    """Classifies two channels with one `reader`, and returns log-probabilities of the sum."""

    def __init__(self, reader: nn.Module) -> None:
        super().__init__()
        self.reader = reader

    def forward(self, images: Tensor) -> Tensor:
        digits = images.flatten(0, 1)[:, None]
        first, second = (
            self.reader(digits).float().softmax(1).unflatten(0, (images.shape[0], 2)).unbind(1)
        )
        sums = torch.stack([F.pad(first[:, d, None] * second, (d, 9 - d)) for d in range(10)])
        return (sums.sum(0) + 1e-12).log()


def pooled_classifier() -> nn.Sequential:
    """For a 24 x 24 glimpse. It pools where `classifier` strides: more FLOPs, and fewer errors."""
    return nn.Sequential(
        fine_block(1, 16),
        block(16, 32, pool=True),
        block(32, 64, pool=True),
        dense_head(64 * 9, 248, 10),
    )


def deep_classifier(side: int, widths: tuple[int, int, int], hidden_width: int) -> nn.Sequential:
    """Five convolutions, which hold most of the parameters, and a small head."""
    third, fourth, fifth = widths
    return nn.Sequential(
        first_block(1, 32),
        block(32, 64, pool=True),
        block(64, third),
        block(third, fourth, padding=0),
        block(fourth, fifth, padding=0),
        dense_head(fifth * (side // 4 - 4) ** 2, hidden_width, 10),
    )


def scalable_classifier(width: int) -> nn.Sequential:
    """Five convolutions and global max pooling, for a glimpse or a whole canvas of any size."""
    return nn.Sequential(
        first_block(1, width),
        block(width, 2 * width, pool=True),
        block(2 * width, 3 * width),
        block(3 * width, 4 * width, padding=0),
        block(4 * width, 4 * width, padding=0),
        GlobalMaxPool(),
        dense_head(4 * width, 128, 10),
    )


def quick_classifier(side: int = 24) -> nn.Sequential:
    """The cheapest classifier found that passes 99.2% on MNIST in one epoch."""
    return nn.Sequential(
        first_block(1, 24, pool=True),
        block(24, 32, padding=0),
        block(32, 64, padding=0),
        nn.Flatten(),
        nn.Linear(64 * (side // 4 - 4) ** 2, 10),
    )


def quick_stn() -> STN:
    """A tiny fully connected localiser in front of `quick_classifier`."""
    localiser = DenseLocaliser(1, look=14, out_features=32)
    transformer = plain_transformer(1, localiser=localiser, size=OUTPUT_SIZE, window=0.85)
    return STN(transformer, quick_classifier())


def quick_cnn() -> nn.Sequential:
    """The baseline for `quick_stn`: its classifier, on the whole digit."""
    return quick_classifier(28)


def iterated_transformer(
    *first_stages: SpatialTransformer, transform: str = "affine"
) -> IteratedTransformer:
    """Any `first_stages`, then two refining stages that share their weights."""
    shared = refiner(transform)
    return IteratedTransformer(*first_stages, shared, shared, size=OUTPUT_SIZE)


def upright_stn() -> STN:
    """For undistorted digits."""
    return STN(iterated_transformer(), classifier())


def iterated_stn(transform: str) -> STN:
    """For centred digits with a projective or elastic distortion."""
    return STN(iterated_transformer(transform=transform), pooled_classifier())


def rts_stn(build_classifier: Callable[[], nn.Module] = pooled_classifier) -> STN:
    """For a digit anywhere on a canvas: a heat-map stage, then two affine ones."""
    return STN(iterated_transformer(finder(20, 0.6)), build_classifier())


def rotation_stn() -> STN:
    """For rotated digits: two similarity stages that share their weights, then an affine one."""
    similarity = refiner("similarity")
    affine = plain_transformer(1, localiser="dense", size=OUTPUT_SIZE)
    return STNWithProbe(IteratedTransformer(similarity, similarity, affine), pooled_classifier())


def clutter_stn(build_classifier: Callable[[], nn.Module] = classifier) -> STN:
    """For 60 x 60 clutter: like `rts_stn`, with a finer heat map and a smaller first window."""
    return STNWithProbe(iterated_transformer(finder(32, 0.4)), build_classifier())


def addition_stn() -> SumOfDigits:
    """One STN, applied to each channel."""
    return SumOfDigits(rts_stn(classifier))


def addition_cnn() -> SumOfDigits:
    """One CNN, applied to each channel."""
    return SumOfDigits(large_canvas_cnn(400))


def dense_attention() -> STN:
    """For 40x40 clutter: a fully connected localiser, 1600-20-6, with tanh and dropout."""
    localiser = nn.Sequential(nn.Flatten(), nn.Linear(1600, 20), nn.Tanh(), nn.Dropout(0.2))
    return STN(
        plain_transformer(1, localiser=localiser, features=20, size=OUTPUT_SIZE), classifier()
    )


def conv_attention() -> STN:
    """For 60x60 clutter: a convolutional localiser, and an output down-sampled by 3."""
    return STN(plain_transformer(1, size=(20, 20)), classifier(side=20))


def deep_stn(*, on_input: bool = True, on_features: bool = True) -> nn.Sequential:
    """Transformers on the input, two in parallel after the first convolution, and one deeper."""

    def feature_transformer(channels: int, look: int) -> SpatialTransformer:
        return plain_transformer(channels, localiser=DenseLocaliser(channels, look, 32))

    return nn.Sequential(
        refiner("similarity", size=OUTPUT_SIZE)
        if on_input
        else nn.Upsample(OUTPUT_SIZE, mode="bilinear"),
        first_block(1, 16 if on_features else 32),
        ParallelTransformers(feature_transformer(16, 6), feature_transformer(16, 6))
        if on_features
        else nn.Identity(),
        block(32, 48, 2),
        feature_transformer(48, 3) if on_features else nn.Identity(),
        block(48, 96, 2),
        dense_head(96 * 9, 128, 10),
    )


def parallel_addition_stn() -> STN:
    """Two transformers that each see and warp both channels, so they must divide the work."""
    branches = [
        IteratedTransformer(finder(20, 0.6, channels=2), refiner(channels=2, size=OUTPUT_SIZE))
        for _ in range(2)
    ]
    return STN(ParallelTransformers(*branches), classifier(channels=4, classes=19))


def drawing_stn() -> STN:
    """For the drawing pad. Its glimpses are finer, so that thin strokes are not missed."""
    fine = (32, 32)
    stages = finder(28, 0.6, size=fine), refiner("similarity", size=fine), refiner(size=OUTPUT_SIZE)
    return STNWithProbe(IteratedTransformer(*stages), classifier())


def pooled_cnn(hidden_size: int) -> nn.Sequential:
    """No transformer, for 28x28 digits. `hidden_size` sets the parameter count."""
    return nn.Sequential(
        fine_block(1, 16),
        block(16, 48, pool=True),
        block(48, 64, padding=0),
        block(64, 96, padding=0),
        dense_head(96 * 9, hidden_size, 10),
    )


def strided_cnn(hidden_size: int) -> nn.Sequential:
    """Like `pooled_cnn`, but strided, to match an STN that ends in `classifier`."""
    return nn.Sequential(
        first_block(1, 32),
        block(32, 48, 2),
        block(48, 96, 2),
        block(96, 128, 2),
        dense_head(128 * 4, hidden_size, 10),
    )


def large_canvas_cnn(hidden_size: int, channels: int = 1, classes: int = 10) -> nn.Sequential:
    """No transformer, for an object anywhere on a canvas: it ends in global max pooling."""
    return nn.Sequential(
        first_block(channels, 24, pool=True),
        block(24, 48, pool=True),
        block(48, 80),
        block(80, 144, padding=0),
        GlobalMaxPool(),
        dense_head(144, hidden_size, classes),
    )


def fine_canvas_cnn() -> nn.Sequential:
    """`large_canvas_cnn`, with the first block of `pooled_classifier`."""
    network = large_canvas_cnn(400)
    network[0] = nn.Sequential(fine_block(1, 24), nn.MaxPool2d(2))
    return network


class GlobalMaxPool(nn.Module):
    """Each channel's largest value."""

    def forward(self, features: Tensor) -> Tensor:
        return F.max_pool2d(features, features.shape[2:])


def sign_model(stage_count: int, widths: Sequence[int]) -> PictureModel:
    """A network for the signs. With a `stage_count` of 0 it is a plain CNN on a centre crop."""
    classifier, window = photo_classifier(len(CLASSES), IMAGE_SIZE, widths), 0.7
    if not stage_count:
        return PictureModel(CLASSES, IMAGE_SIZE, FixedWindow(window, IMAGE_SIZE), classifier)
    stages = [
        SpatialTransformer(
            INPUT_CHANNELS,
            localiser=ConvLocaliser(INPUT_CHANNELS, 16, 24),
            size=GLIMPSE_SIZE,
            window=1 if index else window,
        )
        for index in range(stage_count)
    ]
    transformer = IteratedTransformer(*stages, size=IMAGE_SIZE, fill="border", antialias=False)
    return PictureModel(CLASSES, IMAGE_SIZE, transformer, classifier)
