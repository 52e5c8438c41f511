"""`align` beside OpenCV's SIFT with RANSAC, on each type of generated pair and on real pairs.

    python -m benchmarks.accuracy.alignment DIRECTORY

DIRECTORY has a subdirectory for each scene, with 1.png, and for each other view K.png and
1-to-K.txt: the ground-truth pixel matrix from the first view to that one. The table is saved only
with DIRECTORY and the test split. Choose settings with `--split validation`.
"""

import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from stn_utils import align, theta_from_motion, theta_to_pixels, warp

from ..harness import Table, build_parser, report_table, time_interleaved
from .image_pairs import PAIR_TYPES, PHOTOS, Pair, generate_pair, load_pairs, load_sample

MAX_ERROR = 5  # in pixels
MIN_INLIER_COUNT = 10


def align_with_stn_utils(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    images = [torch.from_numpy(image)[None, None] / 255 for image in (source, target)]
    theta = align(images[0], images[1])
    return theta_to_pixels(theta.double(), source.shape, target.shape).numpy()


def align_with_sift(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """SIFT on at most 2 megapixels and 4,000 keypoints, the ratio test, and RANSAC."""
    points, descriptors = [], []
    for image in source, target:
        scale = min(1, (2e6 / image.size) ** 0.5)
        resized = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA)
        keypoints, image_descriptors = cv2.SIFT.create(4000).detectAndCompute(resized, None)
        if len(keypoints) < MIN_INLIER_COUNT:
            raise ValueError("too few keypoints")
        points.append((np.array([k.pt for k in keypoints]) + 0.5) / scale - 0.5)
        descriptors.append(image_descriptors)
    # FLANN is faster than brute-force matching.
    neighbours = cv2.FlannBasedMatcher().knnMatch(descriptors[0], descriptors[1], 2)
    matches = [best for best, second in neighbours if best.distance < 0.8 * second.distance]
    if len(matches) < MIN_INLIER_COUNT:
        raise ValueError("too few matches")
    source_indices, target_indices = np.array([(m.queryIdx, m.trainIdx) for m in matches]).T
    matrix, inliers = cv2.findHomography(
        points[0][source_indices], points[1][target_indices], cv2.RANSAC, 3.0
    )
    if matrix is None or inliers.sum() < MIN_INLIER_COUNT:
        raise ValueError("too few inliers")
    return matrix


def measure_error(pair: Pair, estimate: np.ndarray) -> float:
    """Return the mean distance from the ground truth at the corners of the overlap, in pixels."""
    if pair.matrix is None:
        return np.inf
    axes = (np.linspace(0, length - 1, 50) for length in pair.source.shape[::-1])
    points = np.stack(np.meshgrid(*axes), 2).reshape(1, -1, 2)
    actual, expected = (cv2.perspectiveTransform(points, m)[0] for m in (estimate, pair.matrix))
    is_inside = ((expected >= 0) & (expected < pair.target.shape[::-1])).all(1)
    diagonals = points[0, is_inside] @ np.array([[1, 1, -1, -1], [1, -1, 1, -1]])
    distances = np.linalg.norm(actual - expected, axis=1)[is_inside]
    return float(distances[diagonals.argmax(0)].mean())


def compare_methods(name: str, pairs: Iterable[Pair]) -> list[Any]:
    """Return a table row: each method's correct and incorrect counts, and its mean CPU time."""
    totals, pair_count = np.zeros((2, 3)), 0
    for pair in pairs:
        pair_count += 1
        for method, total in zip((align_with_stn_utils, align_with_sift), totals):
            start = time.process_time()
            try:
                estimate = method(pair.source, pair.target)
            except ValueError:
                estimate = None
            total[2] += 1000 * (time.process_time() - start)
            if estimate is not None:
                total[0 if measure_error(pair, estimate) < MAX_ERROR else 1] += 1
    return [name, pair_count, *(totals / [1, 1, pair_count]).round().astype(int).ravel().tolist()]


def time_video_frames() -> Table:
    """Time `align` from the identity, on colour frames that differ by a small motion."""
    photo, rows = torch.from_numpy(load_sample(PHOTOS["test"][0]))[None, None], []
    for size in [(480, 640), (720, 1280), (1080, 1920)]:
        first = warp(photo, torch.eye(2, 3), size).repeat(1, 3, 1, 1)
        second = warp(first, theta_from_motion(size, angle=1, shift=(6, -4)), fill="border")
        call = partial(align, first, second, initial_theta=torch.eye(3))
        rows.append([f"{size[1]} x {size[0]}", round(time_interleaved([call])[0], 1)])
    return Table("`align` with `initial_theta`, on one thread.", ["frame", "ms"], rows)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("directory", metavar="DIRECTORY", nargs="?", type=Path)
    parser.add_argument("--split", choices=list(PHOTOS), default="test")
    parser.add_argument("--count", type=int, default=10, help="the pairs of each generated type")
    arguments = parser.parse_args()
    groups: dict[str, Iterable[Pair]] = {
        name: map(partial(generate_pair, name, arguments.split), range(arguments.count))
        for name in PAIR_TYPES
    }
    if arguments.directory:
        groups["real pairs"] = list(load_pairs(arguments.directory))
        if not groups["real pairs"]:
            parser.error(f"there is no SCENE/1-to-K.txt in {arguments.directory}")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    columns = [
        f"{method}: {c}" for method in ("align", "SIFT") for c in ("correct", "incorrect", "ms")
    ]
    table = Table(
        "Mean CPU time on one thread, with the methods interleaved. A theta is correct if the "
        f"corners of the overlap are within {MAX_ERROR} pixels of the ground truth, on average. "
        "The remaining pairs were rejected. For SIFT, images are downsampled to at most 2 "
        f"megapixels; it keeps 4,000 keypoints, and needs {MIN_INLIER_COUNT} inliers.",
        ["type", "pairs", *columns],
        [compare_methods(name, pairs) for name, pairs in groups.items()],
    )
    if arguments.directory and arguments.split == "test":
        report_table("aligning", table)
        report_table("aligning video", time_video_frames())
    else:
        print(*(" | ".join(map(str, row)) for row in [table.header, *table.rows]), sep="\n")


if __name__ == "__main__":
    main()
