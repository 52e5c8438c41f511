"""`align`: its argument validation, and the conversions between tensors and pixel arrays."""

from typing import Any

import numpy as np
import torch

from ..arguments import ArrayLike, as_matrix, check_images, get_option

# Each family's indices into `refinement.GENERATORS`.
_DOF = {"translation": 2, "attention": 3, "similarity": 4, "affine": 6, "projective": 8}
FAMILIES = {name: list(range(dof)) for name, dof in _DOF.items()} | {"rigid": [0, 1, 3]}


class AlignmentError(ValueError):
    """Raised by `align` when no theta fits two valid images, or several fit equally well."""


def _to_arrays(name: str, image: torch.Tensor, mask: torch.Tensor | None, min_side: int) -> tuple:
    """Validate an image and its mask, and return the arguments of its `Pyramid`.

    The image is downsampled by the largest integer factor that leaves `min_side` pixels a side.
    """
    import cv2  # deferred, so that `import stn_utils` omits OpenCV

    check_images(image)
    if image.shape[0] != 1 or image.shape[1] < 1 or min(image.shape[2:]) < 16:
        raise ValueError(f"{name} must be one image of at least 16 pixels a side: {image.shape}")
    # A matrix product sums the channels quickly in either memory format, and `sum` does not.
    pixels = image.detach().cpu()[0].float().transpose(0, 1).numpy()
    grey, is_used = np.ones(image.shape[1], np.float32) @ pixels, np.eye(1) > 0
    if mask is not None:
        is_used = (torch.as_tensor(mask) != 0).cpu().squeeze().numpy()
        if is_used.shape != grey.shape or not is_used.any():
            raise ValueError(f"{name}_mask must be {grey.shape} and not all 0; got {is_used.shape}")
        grey[~is_used] = grey[is_used].mean()
    size, factor = np.array(grey.shape[::-1]), max(1, min(grey.shape) // min_side)
    grey = cv2.resize(grey, (size // factor).tolist(), interpolation=cv2.INTER_AREA)
    if not np.isfinite(grey).all():
        raise ValueError(f"{name} has NaN or infinite pixels; exclude them with {name}_mask")
    return (grey - grey.min()) / (np.ptp(grey) or 1), is_used.astype(np.float32), size


def align(
    source: torch.Tensor,
    target: torch.Tensor,
    transform: str = "projective",
    *,
    source_mask: torch.Tensor | None = None,
    target_mask: torch.Tensor | None = None,
    initial_theta: ArrayLike | None = None,
    return_score: bool = False,
) -> Any:
    """Register two images: estimate the theta that warps `source` onto `target`.

    Keypoint matches propose a theta, and Gauss-Newton steps through `warp` refine it. It is
    returned only if it correlates well, and explains detail that its translations and
    quarter-turns do not. The images may differ in exposure, blur, rotation, scale and viewpoint.
    In two images of one size, a pattern that is fixed to the camera, such as an aperture or hot
    pixels, is ignored if the scene moves behind it. One matrix fits a planar or distant scene, or
    a camera that only rotated and zoomed. The computation runs on the CPU, with no gradient.

    Args:
        source: a float image, 1 x C x H x W, of at least 16 pixels a side.
        target: likewise. Its size and number of channels may differ from those of `source`.
        transform: "projective", "affine", "similarity", "rigid" (rotation and translation),
            "attention" (scale and translation) or "translation", each in pixel coordinates.
        source_mask: H x W or 1 x 1 x H x W, and false or 0 at the pixels of `source` to ignore,
            which may be NaN.
        target_mask: the same for `target`.
        initial_theta: a 2x3 or 3x3 estimate, such as the last video frame's, that is within
            about a twentieth of the image's side. It is refined with no search and no comparison
            with other thetas, so it also selects the period of a repeating pattern.
        return_score: whether to also return the mean local correlation of the aligned images,
            over the pixels where both have texture. It is 1 for a perfect match.

    Returns:
        A float32 3 x 3 theta on the device of `source`, for `warp` with the size of `target`.
        With `return_score`, the tuple of that theta and a float.

    Raises:
        AlignmentError: if no theta fits, or if several fit equally well.
        TypeError: if an image is not a floating-point tensor.
        ValueError: if an image, a mask or `initial_theta` has the wrong shape or is not finite,
            or if `transform` is unknown.

    >>> from stn_utils import PHOTO, load_image, theta_to_pixels
    >>> photo = load_image(PHOTO)[None]
    >>> theta = align(photo, photo[..., 50:250, 100:400], "translation")
    >>> theta_to_pixels(theta, (400, 600), (200, 300))[:2, 2].round().tolist()
    [-100.0, -50.0]
    """
    from .estimation import estimate_pose  # deferred, since it imports OpenCV

    family = get_option("transform", transform, FAMILIES)
    arguments = ("target", target, target_mask), ("source", source, source_mask)
    inputs = [_to_arrays(*row, 1400 if initial_theta is None else 160) for row in arguments]
    # Multiplying theta by `units` converts it to centred pixel coordinates.
    units, initial = np.append(inputs[1][2], 2)[:, None] / np.append(inputs[0][2], 2), None
    if initial_theta is not None:
        rows = as_matrix(initial_theta, "initial_theta").detach().cpu().squeeze(0).numpy()
        if rows.ndim != 2 or not np.isfinite(rows).all() or np.linalg.matrix_rank(rows) < len(rows):
            raise ValueError(f"initial_theta must be one invertible matrix; got {rows.tolist()}")
        initial = np.vstack([rows, [0, 0, 1]])[:3] * units
    if len(matches := estimate_pose(inputs, family, initial)) > 1:
        raise AlignmentError("found no single match in a repeating pattern; pass initial_theta")
    if not matches:
        raise AlignmentError("found no match; check the images' overlap, texture and transform")
    theta = torch.from_numpy(matches[0].pose / matches[0].pose[2, 2] / units).float()
    return (theta.to(source.device), matches[0].score) if return_score else theta.to(source.device)
