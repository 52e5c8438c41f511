"""Direct registration: image pyramids, contrast normalisation and Gauss-Newton refinement.

A pose is a 3 x 3 matrix from a template's pixel coordinates to an image's, each with its origin
at the centre. A `side` is a resolution: roughly the square root of a pixel count. A `family` is
a list of indices into `GENERATORS`.
"""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy import ndarray

from ..sampling.warps import warp

# Flattened 3 x 3 matrices: two translations, scale, rotation, aspect ratio, shear and two tilts.
A, B, TX, C, D, TY, G, H, _ = np.eye(9)
GENERATORS = np.stack([TX, TY, A + D, C - B, A - D, C + B, G, H])

# The fraction of the residual's curvature to subtract. 1 is Newton's method, which overshoots.
CURVATURE_CORRECTION = 0.6

gaussian_blur = partial(cv2.GaussianBlur, ksize=(3, 3), sigmaX=0)
box_blur = partial(cv2.blur, ksize=(7, 7))  # the window of every local statistic


class Pyramid:
    """A greyscale image and its mask, in levels that each have half the pixels of the last.

    Attributes:
        size: the width and height at full resolution, which may exceed those of `grey`.
        side: their geometric mean, limited so that a long strip keeps enough rows at each level.
    """

    def __init__(self, grey: ndarray, mask: ndarray, size: ndarray) -> None:
        self.size, self.side = size, min(size.prod() ** 0.5, 3 * size.min())
        self._levels = {0: [grey, cv2.resize(mask, grey.shape[::-1])]}

    def downsample(self, side: float) -> list[ndarray]:
        """Return the image and mask at the level nearest to `side`.

        An image is upsampled only up to a side of 48, so that the local windows fit it.
        """
        max_side = self.side * (shape := self._levels[0][0].shape)[1] / self.size[0]
        level = round(2 * np.log2(max_side / np.clip(side, 6, max(max_side, 48))))
        if level not in self._levels:
            size = [round(length / 2 ** (level / 2)) for length in shape[::-1]]
            finer = self.downsample(max_side / max(1, 2 ** (level / 2 - 1)))
            self._levels[level] = [cv2.resize(gaussian_blur(plane), size) for plane in finer]
        return self._levels[level]

    def resample(self, pose: ndarray, frame: "Pyramid", shape: tuple[int, ...]) -> ndarray:
        """Warp the image and its mask to 2 x `shape`, by the `pose` from `frame` to this image."""
        level = np.stack(self.downsample(self.side * shape[1] / frame.size[0] / get_scale(pose)))
        theta = pose * np.append(frame.size, 2) / np.append(self.size, 2)[:, None]
        return warp(torch.from_numpy(level[None]), torch.from_numpy(theta), shape)[0].numpy()


class Match(NamedTuple):
    """A pose, and how well it aligns two images.

    Attributes:
        side: the resolution at which the rest was measured.
        score: the mean local correlation, weighted by the texture that both images have.
        significance: the score's Fisher z, times the square root of the textured pixel count.
        covariance: the local covariance at each template pixel.
        residual: the template's local variance that the warped image does not explain. It is NaN
            outside the overlap.
    """

    pose: ndarray
    side: float
    score: float
    significance: float
    covariance: ndarray
    residual: ndarray


def get_scale(pose: ndarray) -> float:
    """Return the factor by which `pose` scales lengths at the origin."""
    return abs(np.linalg.det(pose / pose[2, 2])) ** 0.5 + 1e-12


def project_pose(pose: ndarray, family: list[int]) -> ndarray:
    """Return the pose of `family` that is nearest to `pose`."""
    is_rigid = 3 in family and 2 not in family  # then normalise the nearest similarity
    basis = GENERATORS[:4] if is_rigid else GENERATORS[family]
    coefficients = basis @ (pose / pose[2, 2] - np.eye(3)).ravel() / (basis**2).sum(1)
    pose = np.eye(3) + (coefficients @ basis).reshape(3, 3)
    return pose / [get_scale(pose), get_scale(pose), 1] if is_rigid else pose


def normalise_contrast(mask: ndarray, *images: ndarray) -> list[ndarray]:
    """Band-pass filter each image, and divide it by its local standard deviation.

    Returns:
        The mask of pixels whose whole window is inside `mask`, then the images, zero outside it.
    """
    outputs = [valid := cv2.erode((mask > 0.9).astype(np.float32), np.ones((7, 7)), borderValue=0)]
    for image in images:
        detail = (gaussian_blur(image) - box_blur(image)) * valid
        variance = np.abs(box_blur(detail**2)) / (box_blur(valid) + 1e-6)
        # The floor keeps the noise in flat regions from being amplified.
        floor = float(np.vdot(np.sqrt(variance), valid) / (valid.sum() + 1)) ** 2 + 1e-10
        outputs.append(detail / np.sqrt(variance + floor))
    return outputs


def _compute_jacobian(image: ndarray, weights: ndarray, points: ndarray) -> ndarray:
    """Return the 9 x N weighted derivatives of half of `image`, by each entry of a pose."""
    dx, dy = (cv2.Sobel(image, -1, i, 1 - i, ksize=1) * weights / 4 for i in (1, 0))
    return (np.stack([dx, dy, -dx * points[0] - dy * points[1]])[:, None] * points).reshape(9, -1)


def refine_pose(
    pose: ndarray, side: float, family: list, template: Pyramid, image: Pyramid
) -> Match:
    """Refine `pose` by iteratively reweighted Gauss-Newton steps at about `side` pixels a side."""
    reference, reference_mask = template.downsample(side)
    # The update uses isotropic coordinates, in which the template's longer side spans -1 to 1.
    radius, units = max(reference.shape) / 2, np.array([1, 1, 2 / template.size.max()])
    y, x = ((np.arange(n, dtype=np.float32) - (n - 1) / 2) / radius for n in reference.shape)
    points, basis = np.stack([*np.meshgrid(x, y), np.ones_like(reference)]), GENERATORS[family]
    pose = project_pose(pose, family)
    for _ in range(int(np.clip(150_000 / reference.size, 3, 8))):
        warped, mask = image.resample(pose, template, reference.shape)
        valid, fixed, moving = normalise_contrast(mask * reference_mask, reference, warped)
        fixed_variance, moving_variance = box_blur(fixed**2), box_blur(moving**2) + 1e-4
        energy, error = np.sqrt(np.abs(fixed_variance * moving_variance)), fixed - moving
        # Regions that disagree, such as an occluder, get little weight, and the mask's edge none.
        weights = (gaussian_blur(valid) > 0.99) * energy / (energy + 2 * box_blur(error**2) + 1e-3)
        # Averaging both images' gradients widens the basin of convergence.
        jacobian = _compute_jacobian(fixed + moving, weights, points)
        # Detail that only one image has, such as noise, adds curvature and so shortens the steps.
        excess = _compute_jacobian(error, weights, points)
        curvature = jacobian @ jacobian.T - CURVATURE_CORRECTION * (excess @ excess.T)
        hessian = basis @ curvature @ basis.T + 1e-3 * np.eye(len(family))
        coefficients = np.linalg.solve(hessian, basis @ (jacobian @ (weights * error).ravel()))
        step = (coefficients @ basis).reshape(3, 3).clip(-3, 3)
        pose = project_pose(pose @ (np.eye(3) + units[:, None] * step / units / radius), family)
        if np.abs(step).max() < 0.1:
            break
    covariance, texture = box_blur(fixed * moving), float(np.vdot(energy, energy)) + 1e-6
    score = float(np.vdot(energy, covariance)) / texture
    residual = np.where(valid, fixed_variance - covariance.clip(0) ** 2 / moving_variance, np.nan)
    significance = np.arctanh(min(score, 0.995)) * texture**0.5
    return Match(pose, side, score, significance, covariance, residual)
