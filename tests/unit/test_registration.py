import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close
from skimage.data import stereo_motorcycle

from benchmarks.accuracy.alignment import align_with_stn_utils, measure_error
from benchmarks.accuracy.image_pairs import generate_pair
from stn_utils import (
    PHOTO,
    AlignmentError,
    align,
    compose,
    invert,
    load_image,
    load_mnist,
    points_to_input,
    theta_from_corners,
    theta_from_motion,
    theta_to_pixels,
    warp,
)
from stn_utils.registration.estimation import Estimator
from stn_utils.registration.refinement import Match, Pyramid, gaussian_blur, refine_pose

IMAGE = load_image(PHOTO)[None]
SIZE = (400, 600)


def change_illumination(image):
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    return image.clamp(0, 1) ** 1.6 * torch.linspace(0.3, 1, image.shape[3]) + 0.01 * noise


def compute_corner_error(actual, expected, in_size, size):
    corners = [[x, y] for x in (0, size[1] - 1) for y in (0, size[0] - 1)]
    actual_corners, expected_corners = (
        points_to_input(corners, theta, in_size, size) for theta in (actual, expected)
    )
    return (actual_corners - expected_corners).norm(dim=1).max()


POSES = {
    "rotated": theta_from_motion(SIZE, (300, 200), angle=140, scale=1.1, shift=(20, -10)),
    "scaled": theta_from_motion(SIZE, (300, 200), angle=-70, scale=2, shift=(-60, 40)),
    "projective": theta_from_corners([[-0.2, -0.9], [0.5, -0.6], [-0.3, 0.9], [0.55, 0.5]]),
}


@pytest.mark.parametrize("pose", POSES)
def test_align_recovers_the_pose_under_new_illumination_in_both_directions(pose):
    view = change_illumination(warp(IMAGE, POSES[pose], (300, 200), antialias=True)).mean(
        1, keepdim=True
    )
    assert compute_corner_error(align(IMAGE, view), POSES[pose], SIZE, (300, 200)) < 1.5
    assert compute_corner_error(invert(align(view, IMAGE)), POSES[pose], SIZE, (300, 200)) < 1.5


def test_align_handles_half_overlap():
    theta = align(IMAGE[..., :400], change_illumination(IMAGE[..., 200:]))
    assert compute_corner_error(theta, [[1, 0, 1], [0, 1, 0]], (400, 400), (400, 400)) < 2


@pytest.mark.parametrize(
    ("transform", "motion"),
    [
        ("translation", {}),
        ("attention", {"scale": 1.7}),
        ("rigid", {"angle": 50}),
        ("similarity", {"scale": 1.3, "angle": 50}),
        ("affine", {"scale": 1.3, "angle": 50}),
    ],
)
def test_align_stays_in_the_requested_family(transform, motion):
    expected = theta_from_motion(SIZE, (200, 260), shift=(31.5, -12), **motion)
    theta = align(IMAGE, change_illumination(warp(IMAGE, expected, (200, 260))), transform)
    assert compute_corner_error(theta, expected, SIZE, (200, 260)) < 1
    (a, b, _), (c, d, _), last_row = theta_to_pixels(theta, SIZE, (200, 260))
    assert_close(last_row, [0, 0, 1])
    assert transform == "affine" or abs(a - d) + abs(b + c) < 1e-5
    assert transform != "translation" or abs(a - 1) + abs(b) < 1e-5
    assert transform != "rigid" or abs(a**2 + b**2 - 1) < 1e-5


def test_align_accepts_small_images_of_any_float_dtype():
    digit, expected = (
        load_mnist("test")[0][1:2],
        theta_from_motion((28, 28), angle=25, shift=(1, 1)),
    )
    with torch.autocast("cpu"):
        theta = align(
            digit.double().requires_grad_(), 255 * warp(digit, expected).half(), "similarity"
        )
    assert_close(compose(invert(expected), theta), torch.eye(3), 0.03)


CHESSBOARD = ((torch.arange(200) // 25 + torch.arange(200)[:, None] // 25) % 2.0)[None, None]
CHESSBOARD_CROPS = CHESSBOARD[..., :160, :160], CHESSBOARD[..., 2:162, 3:163]
STRIPES = torch.arange(200.0).div(5).sin().expand(1, 1, 200, 200)
UNMATCHED_PAIRS = {
    "disjoint crops": (IMAGE[..., :200, :250], IMAGE[..., 200:, 350:]),
    "noise": (IMAGE, torch.rand(IMAGE.shape, generator=torch.Generator().manual_seed(0))),
    "blank": (IMAGE, torch.ones_like(IMAGE)),
    "stripes": (STRIPES, STRIPES.roll(3, 3)),
    "tiles": (STRIPES * STRIPES.mT, (STRIPES * STRIPES.mT)[..., 20:140, 30:150]),
    "chessboard": CHESSBOARD_CROPS,
    "long strips": torch.rand(2, 1, 32, 3000, generator=torch.Generator().manual_seed(0)).split(1),
    "two digits": load_mnist("test")[0][:2].split(1),
}


@pytest.mark.parametrize("case", UNMATCHED_PAIRS)
def test_align_raises_without_a_unique_match(case):
    with pytest.raises(AlignmentError, match="found no"):
        align(*UNMATCHED_PAIRS[case])


def test_align_raises_if_the_family_cannot_fit():
    with pytest.raises(AlignmentError, match="found no match"):
        align(IMAGE, warp(IMAGE, theta_from_motion(SIZE, angle=30)), "attention")


@pytest.mark.parametrize(
    ("pair_type", "index"),
    [
        ("repeated windows", 4),
        ("fixed field of view", 1),
        ("fixed field of view", 2),
        ("hot pixels", 5),
        ("forms", 0),
        ("exposure brackets", 4),
        ("long strips", 1),
        ("small or blurred", 2),
    ],
)
def test_align_recovers_a_benchmark_pair(pair_type, index):
    pair = generate_pair(pair_type, "validation", index)
    assert measure_error(pair, align_with_stn_utils(pair.source, pair.target)) < 2


@pytest.mark.parametrize("stretch", [-0.1, 0.12, 0.16])
def test_align_escapes_a_proposal_that_fits_only_one_side(stretch, monkeypatch):
    pose = np.array([[1 + stretch, 0, 300 * stretch], [0, 1, 0], [stretch / 600, 0, 1]])
    monkeypatch.setattr(Estimator, "propose_poses", lambda _: [([pose], (128, 320), 0.5)])
    assert compute_corner_error(align(IMAGE, IMAGE), torch.eye(3), SIZE, SIZE) < 0.5


def test_align_does_not_let_a_weaker_match_break_a_tie(monkeypatch):
    tied, weak = (Match(np.eye(3), 320, 0.95, value, None, None) for value in (130, 60))
    results = iter([[tied, tied], [weak]])
    monkeypatch.setattr(Estimator, "verify_poses", lambda *_: next(results, []))
    with pytest.raises(AlignmentError, match="no single match"):
        align(IMAGE, IMAGE[..., :300])


def test_align_fits_one_plane_of_a_scene_with_parallax():
    *views, disparity = (torch.tensor(array[:496, :736]) for array in stereo_motorcycle())
    left, right = (F.avg_pool2d(view.float().mean(2)[None, None] / 255, 4) for view in views)
    size, centre = left.shape[2:], torch.tensor([92.0, 62.0])
    shift = centre - points_to_input(centre, align(right, left), size)
    low, high = disparity[disparity.isfinite()].aminmax()
    assert low < 4 * shift[0] < high and abs(shift[1]) < 1


def test_align_ignores_a_moving_object_in_a_static_scene():
    frames = [IMAGE.clone(), IMAGE.clone()]
    patch = torch.rand(20, 20, generator=torch.Generator().manual_seed(0)).kron(torch.ones(5, 5))
    frames[0][..., 50:150, 50:150] = frames[1][..., 50:150, 90:190] = patch
    assert compute_corner_error(align(*frames), torch.eye(3), SIZE, SIZE) < 0.5


def test_align_masks_select_one_of_two_motions():
    left, right = (theta_from_motion(SIZE, shift=shift) for shift in [(12, 0), (-9, 14)])
    is_left = (torch.arange(600) < 300).expand(SIZE)
    composite = torch.where(is_left, warp(IMAGE, left), warp(IMAGE, right))
    for mask, expected in [(is_left, left), (~is_left[None, None], right)]:
        masked = composite.masked_fill(~mask, torch.nan)
        theta = align(IMAGE, masked, "rigid", target_mask=mask)
        assert compute_corner_error(theta, expected, SIZE, SIZE) < 0.5
        inverse = align(composite, IMAGE, "rigid", source_mask=mask.float())
        assert compute_corner_error(invert(inverse), expected, SIZE, SIZE) < 0.5


def test_align_initial_theta_selects_a_period_and_is_checked():
    for initial, expected in [((0, 0), (-3, -2)), ((20, 20), (22, 23))]:
        initial_theta = theta_from_motion(160, shift=initial)
        theta = align(*CHESSBOARD_CROPS, "translation", initial_theta=initial_theta)
        assert_close(theta_to_pixels(theta, 160)[:2, 2], expected, 0.1)
    for initial_theta in ([[-1, 0, 0], [0, -1, 0]], [[1, 0, 9], [0, 1, 0]]):
        with pytest.raises(AlignmentError):
            align(IMAGE, IMAGE, initial_theta=initial_theta)


def test_align_score_falls_with_noise():
    noise = torch.randn(IMAGE.shape, generator=torch.Generator().manual_seed(0))
    clean, noisy = (align(IMAGE, IMAGE + level * noise, return_score=True)[1] for level in (0, 0.2))
    assert 0.5 < noisy < 0.95 and 0.99 < clean <= 1


def test_refine_pose_converges_despite_noise_that_differs_between_the_images():
    rng, scene = np.random.default_rng(0), gaussian_blur(IMAGE[0].mean(0).numpy(), ksize=(13, 13))
    mask, size = np.ones((1, 1), np.float32), np.array(SIZE[::-1])
    initial_pose, errors = np.array([[1, 0, 2], [0, 1, 2], [0, 0, 1.0]]), []
    for _ in range(4):
        images = scene + 0.2 * rng.standard_normal((2, *SIZE), np.float32)
        match = refine_pose(initial_pose, 245, [0, 1], *(Pyramid(i, mask, size) for i in images))
        errors.append(np.linalg.norm(match.pose[:2, 2]))
    assert np.mean(errors) < 0.3


def test_align_accepts_a_float64_default_dtype_and_leaves_its_inputs_unchanged():
    source, mask = IMAGE[:, :1].clone(), torch.arange(600).expand(SIZE) > 50
    torch.set_default_dtype(torch.float64)
    try:
        theta = align(source, source[..., 100:], "translation", source_mask=mask)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(theta_to_pixels(theta, SIZE, (400, 500))[:2, 2], [-100, 0], 0.1)
    assert torch.equal(source, IMAGE[:, :1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": IMAGE.expand(2, -1, -1, -1)}, "target must be one image"),
        ({"source": IMAGE[..., :9]}, "at least 16 pixels"),
        ({"target": IMAGE * torch.nan}, "target has NaN"),
        ({"transform": "tps"}, "choose from translation"),
        ({"source_mask": torch.ones(600, 400)}, "source_mask must be"),
        ({"target_mask": torch.zeros(SIZE)}, "not all 0"),
        ({"initial_theta": torch.eye(2)}, "initial_theta must be 2x3"),
        ({"initial_theta": torch.eye(3).expand(2, 3, 3)}, "one invertible matrix"),
        ({"initial_theta": torch.zeros(3, 3)}, "one invertible matrix"),
    ],
)
def test_align_names_the_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message) as raised:
        align(**{"source": IMAGE, "target": IMAGE} | arguments)
    assert not isinstance(raised.value, AlignmentError)
