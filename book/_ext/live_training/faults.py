"""The faults that `diagnose` reports, as tensor operations that can be exported."""

import torch
from torch import Tensor

from stn_utils.diagnosis import (
    MIN_AFFECTED_FRACTION,
    MIN_AREA,
    MIN_COVERAGE,
    MIN_DISPLACEMENT,
    MIN_SCALE,
    compute_min_deviation,
)

from .sampler import build_target_points

MIN_STEP = 100  # before this, a healthy theta may not have moved yet

# In order of precedence, since an earlier fault explains a later one.
FAULTS = {
    "not finite": "The run has diverged: theta or the logits hold NaN or infinity, "
    "and no later step can undo that. Lower the learning rate, or press Reset.",
    "off the image": "The window samples almost only padding, where the image "
    "gradient is zero, so nothing pulls it back.",
    "collapsed": "The window has shrunk to a point or a line, so the classifier "
    "sees almost none of the digit.",
    "mirrored": "Theta's determinant is negative, so the glimpse is a mirror image. "
    "The way back passes through a collapsed window.",
    "identity": "The window has never moved, so the classifier sees what the "
    "baseline sees.",
    "same theta": "Every digit gets nearly the same window, which is a fixed crop.",
}


def detect_faults(thetas: Tensor, logits: Tensor, step: Tensor) -> Tensor:
    """Return 1 for each of `FAULTS` that a batch has, and 0 for the others."""

    def is_common(is_affected: Tensor) -> Tensor:
        return is_affected.float().mean() > MIN_AFFECTED_FRACTION

    points = build_target_points(8)
    grid = thetas @ points
    coverage = (grid.abs().amax(1) <= 1).float().mean(1)
    a, b, _, c, d, _ = thetas.flatten(1).unbind(1)
    area = a * d - b * c
    # The smaller singular value of a 2x2 matrix, in closed form.
    rotation_norm = ((a + d).square() + (b - c).square()).sqrt()
    reflection_norm = ((a - d).square() + (b + c).square()).sqrt()
    thickness = (rotation_norm - reflection_norm).abs() / 2
    is_collapsed = (area.abs() < MIN_AREA) | (thickness < MIN_SCALE)
    displacement = (grid - points[:2]).abs().flatten().amax(0)
    deviation = (grid - grid.mean(0)).square().mean().sqrt()
    found = {
        "not finite": ~(thetas.sum() + logits.sum()).isfinite(),
        "off the image": is_common(coverage < MIN_COVERAGE),
        "collapsed": is_common(is_collapsed),
        "mirrored": is_common((area < 0) & ~is_collapsed),
        "identity": (step >= MIN_STEP) & (displacement < MIN_DISPLACEMENT),
        "same theta": (step >= MIN_STEP)
        & (deviation < compute_min_deviation(displacement)),
    }
    return torch.stack([found[name].float() for name in FAULTS])
