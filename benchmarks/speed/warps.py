"""`warp` and `warp_spline` against PyTorch, Kornia and torchvision."""

from collections.abc import Callable, Iterator

import kornia.geometry.transform as kornia
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import affine

from stn_utils import (
    control_points,
    theta_from_motion,
    theta_from_pixels,
    theta_to_pixels,
    warp,
    warp_spline,
)

from ..harness import Table, time_interleaved

SHAPES = [(1, 1, 28, 28), (256, 1, 28, 28), (64, 32, 14, 14), (32, 3, 224, 224)]
Call = Callable[[], Tensor]


def generate_comparisons(images: Tensor) -> Iterator[tuple[str, Call, Call]]:
    """Yield each baseline's name, our call, and the baseline's call for the same warp."""
    count, _, height, width = images.shape
    size = (height, width)
    theta = torch.eye(2, 3) + 0.1 * torch.randn(count, 2, 3)
    projective_theta = torch.eye(3) + 0.05 * torch.randn(count, 3, 3)
    matrix, homography = theta_to_pixels(theta, size), theta_to_pixels(projective_theta, size)
    points = control_points(4) + 0.05 * torch.randn(count, 4, 4, 2)
    lattice = control_points(4).view(1, 16, 2).expand(count, -1, -1)
    for tensor in (theta, projective_theta, matrix, homography, points):
        tensor.requires_grad_()

    angles = 90 * torch.rand(count)

    def rotate_with_torchvision(batch: Tensor, angle: float) -> Tensor:
        return affine(batch, -angle, [0, 0], 1.1, [0.0], InterpolationMode.BILINEAR)

    def warp_with_pytorch() -> Tensor:
        grid = F.affine_grid(theta, list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, align_corners=False)

    def warp_with_kornia_spline() -> Tensor:
        weights = kornia.get_tps_transform(lattice, points.flatten(1, 2))
        return kornia.warp_image_tps(images, lattice, *weights, align_corners=False)

    yield "affine_grid + grid_sample", lambda: warp(images, theta), warp_with_pytorch
    yield (
        "Kornia warp_affine, both from pixels",
        lambda: warp(images, theta_from_pixels(matrix, size)),
        lambda: kornia.warp_affine(images, matrix, size),
    )
    yield (
        "Kornia warp_perspective, both from pixels",
        lambda: warp(images, theta_from_pixels(homography, size)),
        lambda: kornia.warp_perspective(images, homography, size),
    )
    yield (
        "Kornia homography_warp, both from theta",
        lambda: warp(images, projective_theta),
        lambda: kornia.homography_warp(images, projective_theta, size),
    )
    yield "Kornia thin-plate spline", lambda: warp_spline(images, points), warp_with_kornia_spline
    yield (
        "torchvision affine, an angle each",
        lambda: warp(images, theta_from_motion(size, angle=angles, scale=1.1)),
        lambda: torch.stack(
            [rotate_with_torchvision(*pair) for pair in zip(images, angles.tolist())]
        ),
    )
    yield (
        "torchvision affine, one angle",
        lambda: warp(images, theta_from_motion(size, angle=20, scale=1.1)),
        lambda: rotate_with_torchvision(images, 20),
    )


def add_backward_pass(call: Call) -> Callable[[], None]:
    def run_forward_and_backward() -> None:
        output = call()
        if output.requires_grad:
            output.sum().backward()

    return run_forward_and_backward


def time_warps() -> Table:
    torch.manual_seed(0)
    rows: dict[str, list[str]] = {}
    for shape in SHAPES:
        for baseline, *calls in generate_comparisons(torch.rand(shape)):
            our_ms, baseline_ms = time_interleaved([add_backward_pass(call) for call in calls])
            rows.setdefault(baseline, []).append(f"{baseline_ms / our_ms:.1f}× ({our_ms:.2f})")
    return Table(
        "How many times as fast as the baseline we are, and in brackets our time in ms. Each is "
        "the median of alternating calls: forward, and backward to the matrix or the points. "
        "torchvision takes one angle a call and has no such gradient, so its rows are forward "
        "only.",
        ["baseline", *("×".join(map(str, shape)) for shape in SHAPES)],
        [[baseline, *cells] for baseline, cells in rows.items()],
    )
