import cv2
import numpy as np
import pytest
import torch
from helpers import assert_close, make_near_identity, seeds, sizes
from hypothesis import given
from hypothesis import strategies as st

from stn_utils import (
    angle_of,
    boxes_to_input,
    boxes_to_output,
    compose,
    control_points,
    invert,
    points_to_input,
    points_to_output,
    theta_from_corners,
    theta_from_motion,
    theta_from_pixels,
    theta_to_pixels,
    warp,
    warp_spline,
)
from stn_utils.sampling.points import compute_window_outline, window_corners

rows = st.sampled_from([2, 3])
RAMPS = torch.stack(torch.meshgrid(torch.arange(40.0), torch.arange(28.0), indexing="xy"))


@given(seeds, rows)
def test_invert_composes_to_the_identity(seed, rows):
    torch.manual_seed(seed)
    theta = make_near_identity(4, rows)
    assert_close(compose(theta, invert(theta)), torch.eye(rows, 3).expand(4, -1, -1))


@given(sizes, sizes, seeds, rows)
def test_theta_from_pixels_inverts_theta_to_pixels(in_size, size, seed, rows):
    torch.manual_seed(seed)
    theta = make_near_identity(3, rows)
    assert_close(theta_from_pixels(theta_to_pixels(theta, in_size, size), in_size, size), theta)


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_theta_from_pixels_accepts_integers_in_any_container(convert):
    assert_close(
        theta_from_pixels(convert([[1, 0, 2], [0, 1, 0]]), (4, 8)), [[1, 0, -0.5], [0, 1, 0]]
    )


@pytest.mark.parametrize("function", [invert, theta_to_pixels, theta_from_pixels])
@pytest.mark.parametrize("matrix", [[[1, 2, 0], [2, 4, 0]], [[0.1, 0.3, 0], [0.3, 0.9, 1]]])
def test_invert_and_conversions_reject_a_singular_matrix(function, matrix):
    with pytest.raises(ValueError, match="singular"):
        function(matrix) if function is invert else function(matrix, (7, 9))


def test_invert_accepts_a_tiny_scale():
    assert_close(invert([[1e-4, 0, 0], [0, 1e-4, 0]])[0, 0], 1e4, 0.01)


@given(st.floats(-179, 179), st.floats(0.3, 3))
def test_angle_of_recovers_the_angle(angle, scale):
    assert_close(angle_of(theta_from_motion((9, 9), angle=angle, scale=scale)), angle, 1e-3)


def test_theta_from_motion_is_differentiable_in_angle():
    angle = torch.tensor([10.0, 20.0], requires_grad=True)
    warp(torch.rand(2, 1, 6, 9), theta_from_motion((6, 9), angle=angle)).sum().backward()
    assert angle.grad.all()


@given(seeds)
def test_theta_from_corners_matches_opencv(seed):
    torch.manual_seed(seed)
    square = torch.tensor([[-1.0, -1], [1, -1], [-1, 1], [1, 1]])
    corners = square + 0.4 * torch.rand(4, 2)
    assert_close(
        theta_from_corners(corners), cv2.getPerspectiveTransform(square.numpy(), corners.numpy())
    )


@given(seeds, rows, st.sampled_from([(30, 50), (61, 33)]))
def test_point_conversions_match_warped_coordinate_ramps(seed, rows, size):
    """Bilinear interpolation is exact on a ramp, so each output pixel holds its source point."""
    torch.manual_seed(seed)
    theta = make_near_identity(1, rows, 0.08)[0]
    x, y = size[1] // 3, 2 * size[0] // 3
    source = warp(RAMPS[None], theta, size)[0, :, y, x]
    assert_close(points_to_output(source, theta, (28, 40), size), [x, y], 1e-3)
    assert_close(points_to_input([x, y], theta, (28, 40), size), source, 1e-3)


def test_boxes_to_output_and_input_enclose_a_rotated_box():
    theta = theta_from_motion((11, 21), angle=90)
    assert_close(boxes_to_output([[10, 4, 14, 5]], theta, (11, 21)), [[9, 1, 10, 5]])
    assert_close(boxes_to_input([[9, 1, 10, 5]], theta, (11, 21)), [[10, 4, 14, 5]])


def test_points_to_output_pairs_each_theta_with_its_points():
    theta, points = make_near_identity(3), torch.rand(3, 5, 2)
    expected = [points_to_output(p, t, (8, 9)) for p, t in zip(points, theta)]
    assert_close(points_to_output(points, theta, (8, 9)), torch.stack(expected))
    with pytest.raises(ValueError, match="3 thetas for 2 sets"):
        points_to_output(points[:2], theta, (8, 9))


@given(seeds, st.sampled_from([1e-3, 1, 50]), st.sampled_from([1, -1]))
def test_window_corners_inverts_theta_from_corners(seed, scale, mirror):
    torch.manual_seed(seed)
    corners = (control_points(2).view(4, 2) + 0.3 * torch.rand(3, 4, 2)) * scale + 0.2
    corners[..., 0] *= mirror
    assert_close(window_corners(theta_from_corners(corners)), corners, 1e-4 * scale + 1e-6)


@given(seeds, st.integers(0, 3))
def test_theta_from_corners_rejects_degenerate_corners(seed, corner_index):
    torch.manual_seed(seed)
    valid = control_points(2).view(4, 2) + 0.3 * torch.rand(4, 2)
    others = valid[torch.arange(4) != corner_index]
    invalid = {
        "cross.*top left, top right, bottom left": valid[[0, 1, 3, 2]],
        "repeated": valid.index_copy(0, torch.tensor(corner_index), others[:1]),
        "collinear": valid.index_copy(
            0, torch.tensor(corner_index), others[:1].lerp(others[1], 0.3)
        ),
        "not convex": valid.index_copy(0, torch.tensor(corner_index), others.mean(0, True)),
        "not finite": valid * torch.nan,
    }
    for cause, corners in invalid.items():
        with pytest.raises(
            ValueError, match=f"number 1 of the batch.*{cause.removeprefix('cross')}"
        ):
            theta_from_corners(torch.stack([valid, corners]))


@given(seeds)
def test_boxes_contain_their_points_even_across_the_horizon(seed):
    torch.manual_seed(seed)
    theta, inside = torch.eye(3) + torch.randn(3, 3), 7 * torch.rand(200, 2)
    for box_to, points_to in (boxes_to_output, points_to_output), (boxes_to_input, points_to_input):
        box, points = box_to([0, 0, 7, 7], theta, (8, 8)), points_to(inside, theta, (8, 8))
        assert (points >= box[:2] - 1e-3).all() and (points <= box[2:] + 1e-3).all()


def test_boxes_to_output_is_unbounded_only_across_the_horizon():
    theta = [[1, 0, 0], [0, 1, 0], [2, 0, 1]]
    cut, whole = boxes_to_output([[0, 0, 7, 7], [0, 0, 2, 2]], theta, (8, 8))
    assert cut.tolist() == [-np.inf, -np.inf, np.inf, np.inf] and whole.isfinite().all()


@given(seeds, st.sampled_from([1e-30, 1e-9, -1e-9, -1, 1e9, -1e30]))
def test_homography_functions_are_scale_invariant(seed, scale):
    torch.manual_seed(seed)
    theta, image = make_near_identity(2, 3, 0.1), torch.rand(2, 1, 6, 9)
    functions = [
        lambda t: warp(image, t),
        lambda t: warp(image, t, (3, 4), antialias=True),
        lambda t: warp(image, invert(t)),
        lambda t: warp(image, compose(t, theta)),
        lambda t: warp(image, theta_from_pixels(theta_to_pixels(t, (6, 9)), (6, 9))),
        lambda t: points_to_output([2, 3], t, (6, 9)),
        lambda t: boxes_to_input([1, 2, 3, 4], t, (6, 9)),
        window_corners,
        angle_of,
    ]
    for function in functions:
        assert_close(function(scale * theta), function(theta), 1e-3)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("convert", [lambda t: t.tolist(), lambda t: t.numpy(), lambda t: t])
def test_theta_from_motion_accepts_lists_arrays_and_tensors(convert, count):
    angle, scale, shift = 90 * torch.rand(count), 1 + torch.rand(count), torch.randn(count, 2)
    expected = [
        theta_from_motion((5, 8), angle=a, scale=s, shift=move)
        for a, s, move in zip(angle.tolist(), scale.tolist(), shift.tolist())
    ]
    for shifts in (
        convert(shift),
        (convert(shift[:, 0]), convert(shift[:, 1])),
        tuple(map(tuple, shift.tolist())),
    ):
        theta = theta_from_motion((5, 8), angle=convert(angle), scale=convert(scale), shift=shifts)
        assert_close(theta, torch.stack(expected))
    with pytest.raises(ValueError, match="must not be 0"):
        theta_from_motion((5, 8), scale=convert(0 * scale))
    with pytest.raises(ValueError, match="one length"):
        theta_from_motion((5, 8), angle=[1] * 9, shift=convert(torch.ones(count + 1, 2)))


@given(seeds, st.integers(2, 4), st.integers(2, 10))
def test_points_to_input_matches_warp_spline(seed, rows, columns):
    torch.manual_seed(seed)
    spline = 0.6 * control_points((rows, columns)) + 0.02 * torch.randn(2, rows, columns, 2)
    sampled = warp_spline(RAMPS.expand(2, -1, -1, -1), spline, (9, 13))
    sizes = (28, 40), (9, 13)
    assert_close(
        points_to_input([[11, 2], [0, 8]], spline, *sizes), sampled[:, :, [2, 8], [11, 0]].mT, 1e-2
    )
    part = sampled[:, :, 1:8, 2:12]
    box = torch.cat([part.amin((2, 3)), part.amax((2, 3))], 1)
    assert_close(boxes_to_input([2, 1, 11, 7], spline, *sizes), box, 0.3)
    assert_close(window_corners(spline), spline[:, [0, 0, -1, -1], [0, -1, 0, -1]])
    assert_close(compute_window_outline(spline[0])[0], spline[0, 0, 0])


@given(seeds, st.sampled_from([(2, 2), (4, 4), (2, 10)]), st.sampled_from([0.2, 1, -1]))
def test_points_to_output_inverts_a_spline(seed, shape, scale):
    torch.manual_seed(seed)
    spline = scale * (control_points(shape) + 0.04 * torch.rand(2, *shape, 2))
    points, sizes = 30 * torch.rand(2, 9, 2) - 8, ((28, 40), (9, 13))
    sources = points_to_input(points, spline, *sizes)
    assert_close(points_to_output(sources, spline, *sizes), points, 0.02)


def test_boxes_to_output_through_an_affine_spline_matches_the_matrix():
    theta, boxes = make_near_identity(3), [[2, 1, 11, 7], [0, 0, 39, 27]]
    spline = control_points(3) @ theta[:, None, :, :2].mT + theta[:, None, None, :, 2]
    sizes = (28, 40), (9, 13)
    expected = boxes_to_output(boxes, theta, *sizes)
    assert_close(boxes_to_output(boxes, spline, *sizes), expected, 1e-3)


def test_points_to_output_through_a_spline_passes_gradcheck():
    spline = (control_points(3) + 0.1 * torch.rand(3, 3, 2)).double().requires_grad_()
    points = torch.tensor([[2.0, 5.0]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p, s: points_to_output(p, s, 9), (points, spline))


def test_points_to_output_is_nan_for_a_degenerate_spline():
    assert points_to_output([1, 1], torch.zeros(3, 3, 2), 9).isnan().all()


@pytest.mark.parametrize("empty", [[], (), np.array([]), torch.empty(0)])
@pytest.mark.parametrize("theta", [torch.eye(2, 3), torch.eye(3), control_points(3)])
def test_points_and_boxes_may_be_empty(theta, empty):
    functions = {points_to_input: 2, points_to_output: 2, boxes_to_input: 4, boxes_to_output: 4}
    for function, length in functions.items():
        assert function(empty, theta, 8).shape == (0, length)
        assert function(empty, torch.stack([theta] * 3), 8).shape == (3, 0, length)
        assert function([[], []], theta, 8).shape == (2, 0, length)


@pytest.mark.parametrize("side", [6, np.int64(6)])
def test_size_may_be_one_integer(side):
    theta = make_near_identity(1)
    assert warp(torch.rand(1, 1, 4, 9), theta, side).shape == (1, 1, 6, 6)
    for function in (theta_to_pixels, theta_from_pixels):
        assert_close(function(theta, side, 3), function(theta, (6, 6), (3, 3)), 0)
    assert_close(theta_from_motion(side, 3, angle=9), theta_from_motion((6, 6), (3, 3), angle=9))


def test_control_points_takes_rows_and_columns_as_a_pair():
    assert control_points((2, 10)).shape == (2, 10, 2)
    with pytest.raises(TypeError, match=r"control_points\(\(2, 10\)\)"):
        control_points(2, 10)
    with pytest.raises(ValueError, match="at least 2"):
        control_points((1, 5))
