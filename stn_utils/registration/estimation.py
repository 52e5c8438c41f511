"""Estimating a pose: propose candidates, refine them, and verify the best against the others.

`refinement` defines a pose, a side and a family.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy import ndarray
from numpy.linalg import det, pinv

from .refinement import Match, Pyramid, box_blur, get_scale, normalise_contrast, refine_pose

RING = np.pad(np.zeros((3, 3), np.uint8), 1, constant_values=1)  # the pixels at a distance of 2
# For `is_dominated`. Aliasing can favour a wrong pose, so a coarse level needs a large difference.
FINE_TOLERANCE, COARSE_TOLERANCE = 0.004, 0.15


def detect_keypoints(image: Pyramid, detector: Any, side: int) -> tuple[ndarray, Any]:
    """Return N x 2 keypoints in centred pixel coordinates, and N descriptors unless N is 0."""
    grey, mask = image.downsample(side)
    # Local histogram equalisation exposes the keypoints in shadows and in faint texture.
    pixels = cv2.createCLAHE(8, (4, 4)).apply(cv2.convertScaleAbs(grey, alpha=255))
    keypoints, vectors = detector.detectAndCompute(pixels, np.uint8(mask > 0.9))
    if keypoints and vectors.dtype == np.uint8:  # as bits, for the Hamming distance
        vectors = np.unpackbits(vectors, 1).astype(np.float32)
    points = (np.reshape(cv2.KeyPoint.convert(keypoints), (-1, 2)) + 0.5) / grey.shape[::-1]
    return (points - 0.5) * image.size, torch.from_numpy(vectors) if keypoints else None


def is_dominated(match: Match, other: Match, tolerance: float) -> bool:
    """Whether `other` explains detail that `match` does not, far more than the reverse."""
    excess = np.nan_to_num(match.residual - other.residual)
    losses, wins = (np.square((sign * excess - tolerance).clip(0)).sum() for sign in (1, -1))
    # The last two terms allow for noise, and for interpolation error.
    return losses > 2.5 * wins + 8 * wins**0.5 + 50 * tolerance


class Estimator(NamedTuple):
    """The search for the pose of one family from `template` to `image`."""

    initial: ndarray | None
    family: list[int]
    template: Pyramid
    image: Pyramid

    def match_keypoints(self, detector: Any, side: int) -> list[ndarray]:
        """Return the pose that RANSAC fits to the keypoint matches, in a list that may be empty."""
        points, descriptors = zip(*(detect_keypoints(p, detector, side) for p in self[2:]))
        if min(map(len, points)) < 6:
            return []
        distances, indices = torch.cdist(descriptors[0], descriptors[1]).topk(2, largest=False)
        # PROSAC tries the matches in order, here of Lowe's ratio. Each keypoint is used once.
        order, nearest = np.argsort(np.divide(*distances.numpy().T + 1e-6)), indices[:, 0].numpy()
        order = order[np.sort(np.unique(nearest[order], return_index=True)[1])][:300]
        fit: Any = cv2.findHomography if len(self.family) == 8 else cv2.estimateAffine2D
        options = {"method": cv2.USAC_PROSAC, "ransacReprojThreshold": 3 * self.image.side / side}
        pose = len(order) > 5 and fit(points[0][order], points[1][nearest[order]], **options)[0]
        return [np.vstack([pose, [0, 0, 1]])[:3]] if isinstance(pose, ndarray) else []

    def find_translations(self, poses: list[ndarray], side: float, count: int) -> list[ndarray]:
        """Translate each pose to its `count` highest correlation peaks, and return the best few."""
        grey, mask = self.image.downsample(side)
        fixed, peaks = normalise_contrast(mask, grey)[1], []
        for pose in poses:
            warped, mask = self.template.resample(pinv(pose), self.image, grey.shape)
            valid, moving = normalise_contrast(mask, warped)
            left, top, width, height = cv2.boundingRect(valid.astype(np.uint8))
            if (patch := moving[top : top + height, left : left + width]).any():
                padded = np.pad(fixed, [[height // 2], [width // 2]])
                responses = cv2.matchTemplate(padded, patch, cv2.TM_CCORR_NORMED)
                for _ in range(count):
                    _, peak, _, (x, y) = cv2.minMaxLoc(responses)
                    cv2.circle(responses, (x, y), 5, 0, -1)  # non-maximum suppression
                    shift = np.outer([x - width // 2 - left, y - height // 2 - top, 0], pose[2])
                    peaks.append((peak, pose + shift * self.image.size[0] / grey.shape[1]))
        peaks.sort(key=lambda item: -item[0])
        return [pose for peak, pose in peaks[:6] if peak > 0.6 * peaks[0][0]]

    def build_similarities(self, scales: Any, angle_step: int) -> list[ndarray]:
        """Combine `scales` with each multiple of `angle_step` degrees, where the family can."""
        angles = range(0, 360, angle_step) if 3 in self.family else [0]
        grid = [((0, 0), a, s) for a in angles for s in (scales if 2 in self.family else [1])]
        return [np.vstack([cv2.getRotationMatrix2D(*row), [0, 0, 1]]) for row in grid]

    def propose_poses(self) -> Iterator[tuple[list[ndarray], tuple, float]]:
        """Yield each method's poses, the sides at which to refine them, and their minimum score."""
        yield self.match_keypoints(cv2.ORB.create(800, edgeThreshold=16), 280), (128, 320), 0.5
        for count, side in (3000, 320), (2000, 560):
            yield self.match_keypoints(cv2.SIFT.create(count), side), (128, 400), 0.5
        # Rotating a long strip would need a canvas of its length squared.
        is_strip = any(image.size.max() > 8 * image.size.min() for image in self[2:])
        tilted_sift = cv2.AffineFeature.create(cv2.SIFT.create(400), 1, 0, 2.5)  # for steep views
        yield [] if is_strip else self.match_keypoints(tilted_sift, 140), (64, 128, 320), 0.5
        yield self.match_keypoints(cv2.SIFT.create(4000), 1200), (200, 640), 0.5
        # For images with few keypoints, search for the smaller one in the larger. These poses are
        # selected for their correlation, so they need a higher score.
        ordered = Estimator(None, self.family, *sorted(self[2:], key=lambda image: image.side))
        for side, step, *span in [(48, 20, -2, 3), (128, 15, 3, 7)][: 0 if is_strip else 2]:
            scales = ordered.image.side / ordered.template.side / 1.26 ** np.arange(*span)
            poses = ordered.find_translations(self.build_similarities(scales, step), side, 1)
            yield [p if ordered == self else pinv(p) for p in poses], (32, 64, 128, 320), 0.8

    def refine_poses(self, poses: list[ndarray], side: int, matches: list[Match]) -> list[Match]:
        """Refine `poses` and merge them with `matches`: best first, none weak or a duplicate."""
        corners = np.array([[[-1, -1], [1, -1], [-1, 1], [1, 1]]]) * self.template.size / 4

        def is_distinct(pose: ndarray, others: list[Match]) -> bool:
            points = (cv2.perspectiveTransform(corners, pinv(m.pose) @ pose) for m in others)
            return all(np.abs(p - corners).max() > 2 * self.template.side / side for p in points)

        matches += [refine_pose(p, side, *self[1:]) for p in poses if is_distinct(p, matches)]
        strong = [m for m in matches if all(m.significance > 0.4 * o.significance for o in matches)]
        strong.sort(key=lambda match: -match.score)
        return [m for index, m in enumerate(strong) if is_distinct(m.pose, strong[:index])]

    def compare_competitors(self, matches: list[Match], side: int, is_fine: bool) -> list[Match]:
        """Add the competitors of the first match, and return those that no other dominates."""
        angle_step, tolerance = (360, FINE_TOLERANCE) if is_fine else (90, COARSE_TOLERANCE)
        poses = [matches[0].pose @ turn for turn in self.build_similarities([1], angle_step)]
        zoom = min(self.image.side / self.template.side / get_scale(poses[0]), 1.5)
        matches = self.refine_poses(self.find_translations(poses, side * zoom, 4), side, matches)
        return [m for m in matches if not any(is_dominated(m, o, tolerance) for o in matches)]

    def verify_poses(self, poses: list[ndarray], sides: tuple, min_score: float) -> list[Match]:
        """Refine `poses` at each of `sides`, and return the best match, or those that tie."""
        # The close-up is the template, so that competing poses are compared on its pixels.
        scale = (get_scale(poses[0]) / get_scale(pinv(poses[0]))) ** 0.5
        if scale * self.template.side > 1.1 * self.image.side:
            swapped = self._replace(template=self.image, image=self.template)
            matches = swapped.verify_poses(list(pinv(poses)), sides, min_score)
            return [match._replace(pose=pinv(match.pose)) for match in matches]
        *coarse_sides, fine_side = np.minimum(sides, max(48, self.template.side * min(1, scale)))
        for side in coarse_sides:
            matches = self.refine_poses(poses, side, [])
            poses = [match.pose for match in matches if match.score > 0.6 * min_score]
        matches = [m for m in matches if m.score > min_score and m.significance > 15]
        if matches and self.initial is None:
            matches = self.compare_competitors(matches, side, is_fine=False)
        finer = self.refine_poses([match.pose for match in matches[:3]], fine_side, [])
        if len(matches) > 1 and finer:
            matches = self.compare_competitors(finer, fine_side, is_fine=True)
        else:  # in a blurred or noisy pair, the coarse level is the more reliable
            matches = sorted(matches + finer, key=lambda match: -match.significance)[:1]
        if not any(match.significance > 40 for match in matches):
            return []
        if len(matches) == 1 and matches[0].score < 0.97 and self.initial is None:
            return [self.restart_refinement(matches[0])]
        return matches

    def restart_refinement(self, match: Match) -> Match:
        """Refine `match` again from a coarser level, and keep the result if it is clearly better.

        Keypoints in one region can give a pose that fits only there: a local minimum.
        """
        restarted = match
        for side in match.side / np.array([4, 4, 2, 1]):  # the coarsest level has furthest to go
            restarted = refine_pose(restarted.pose, side, *self[1:])
        return restarted if is_dominated(match, restarted, FINE_TOLERANCE) else match

    def find_matches(self) -> list[Match]:
        """Verify each method's poses until one wins. Tied poses go on to the next method."""
        if self.initial is not None:
            return self.verify_poses([self.initial], (32, 80, 160), 0.5)
        matches: list[Match] = []
        for poses, sides, min_score in self.propose_poses():
            poses = [m.pose for m in matches[:2]] + [p for p in poses if det(p) * p[2, 2] > 1e-6]
            verified = self.verify_poses(poses, sides, min_score) if poses else []
            # A far weaker match does not break a tie: it only shows that the tied poses were lost.
            if verified and all(verified[0].significance > 0.7 * m.significance for m in matches):
                matches = verified
            if len(matches) == 1:
                break
        return matches


def estimate_pose(inputs: Any, family: list[int], initial: ndarray | None) -> list[Match]:
    """Return the verified matches from a template to an image: none, one, or a tie.

    `inputs` has the arguments of `Pyramid` for each of the two.
    """
    images, masks, sizes = zip(*inputs)
    if (sizes[0] == sizes[1]).all():
        # They may come from one camera, whose fixed pattern would favour the identity.
        hot_pixels = np.minimum(*(image - cv2.dilate(image, RING) for image in images)).clip(0)
        images = tuple(image - hot_pixels for image in images)
        greys, small_masks = zip(*(p.downsample(160) for p in map(Pyramid, images, masks, sizes)))
        _, first, second = normalise_contrast(np.minimum(*small_masks), *greys)
        is_static = box_blur(first * second - 10 * (first - second) ** 2) > 0.3
        if 0.01 < is_static.mean() < 0.3:  # with more static pixels, it is the scene that is static
            pyramids = map(Pyramid, images, [mask * ~is_static for mask in small_masks], sizes)
            for match in (matches := Estimator(initial, family, *pyramids).find_matches()):
                # Agreement in one compact region is a moving object, and not the scene.
                positions = np.argwhere(match.covariance > 0.4) / match.covariance.shape
                if len(positions) and np.hypot(*positions.std(0)) > 0.17:
                    return matches
    return Estimator(initial, family, *map(Pyramid, images, masks, sizes)).find_matches()
