"""`diagnose`: record a model's sampling grids on a batch, and report common faults."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .arguments import ArrayLike, as_theta, check_images, is_spline
from .devices import use_seed
from .layers import copy_for_inference
from .sampling.grids import pixel_centres
from .sampling.mipmap import sample_mipmap
from .sampling.warps import build_theta_grid
from .transformer import IteratedTransformer, SpatialTransformer, Transformer
from .transforms import Affine, ThinPlateSpline, as_window_pair

SCALE_GRID_SIZE = (8, 8)  # the grid size at which bare thetas are evaluated
DEFAULT_IMAGE_SIZE = (224, 224)  # assumed for thetas that come without their images
MIN_AREA = 0.01  # a window with less of the image's area has collapsed
MIN_SCALE = 0.03  # and so may a thinner one, whatever its area
MIN_COVERAGE = 0.1  # a window with less of its grid on the image is off the image
MIN_AFFECTED_FRACTION = 0.1  # of the images, for a fault of single windows to be reported
MIN_DISPLACEMENT = 1e-3  # a grid that is nearer to the identity's has not moved

ADVICE = {
    "not finite": "its input, theta or gradient holds NaN or infinity. Check the images, then "
    "lower the learning rate and restart from finite weights.",
    "identity": "theta still has its initial value, as expected before training. After "
    "training, check that the optimiser was given the transformer's parameters.",
    "off the image": "for {fraction:.0%} of the images it samples almost only padding, which "
    "gives no gradient to recover by. Restart with a lower learning rate for the localiser.",
    "collapsed": "for {fraction:.0%} of the images the window has shrunk to a line, or to under "
    "1% of the image's area. Start at the identity, and lower the localiser's learning rate or "
    "set the transform's scale_range.",
    "mirrored": "for {fraction:.0%} of the images the output is a mirror image. If that is not "
    "intended, restart at the identity.",
    "no gradient": "no gradient reaches the localiser. Look for frozen parameters, .detach(), "
    "torch.tensor([...]) around tensors, mode='nearest', or dead ReLUs.",
    "same theta": "every image gets nearly the same theta, so it is a fixed crop. If the localiser "
    "has dead ReLUs, restart with a lower learning rate. Otherwise train for more steps, raise its "
    "learning rate, or vary the poses in the training data.",
}
SIMILARITY_ADVICE = " With transform='similarity' it could neither shear nor mirror."


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`. It prints as a report, and is truthy if there is any fault."""

    findings: tuple[tuple[str, str, str], ...]  # (module name, fault, explanation)

    @property
    def faults(self) -> set[str]:
        """The names of the faults found, from the list in `diagnose`."""
        return {fault for _, fault, _ in self.findings}

    def __bool__(self) -> bool:
        return bool(self.findings)

    def __repr__(self) -> str:
        return "\n".join(": ".join(finding) for finding in self.findings) or "No fault found."


@dataclass
class _SamplerCall:
    """One call of `grid_sample`, and the `Transformer` that made it, if any."""

    name: str
    images: Tensor
    grid: Tensor
    transformer: Transformer | None = None

    def get_stages(self) -> list[SpatialTransformer]:
        modules = self.transformer.modules() if self.transformer else ()
        return [module for module in modules if isinstance(module, SpatialTransformer)]


class _SamplerRecorder(TorchFunctionMode):
    """Records each call of `grid_sample`, with the name of the module that made it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.calls: list[_SamplerCall] = []
        self.module_stack: list[tuple[str, nn.Module]] = [("transformer", model)]
        for name, layer in model.named_modules():
            # Not hooks, which miss a layer whose methods are called by name.
            for method in ("forward", "view") if isinstance(layer, Transformer) else ("forward",):
                setattr(
                    layer, method, partial(self._call_on_stack, name, layer, getattr(layer, method))
                )

    def _call_on_stack(
        self, name: str, layer: nn.Module, method: Callable, /, *args: Any, **kwargs: Any
    ) -> Any:
        self.module_stack.append((name or "transformer", layer))
        try:
            return method(*args, **kwargs)
        finally:
            self.module_stack.pop()

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function in (F.grid_sample, torch.grid_sampler, sample_mipmap):
            images, grid = args[:2]
            transformers = [
                (name, module)
                for name, module in self.module_stack
                if isinstance(module, Transformer)
            ]
            name, transformer = (
                transformers[0] if transformers else (self.module_stack[-1][0], None)
            )
            if not any(grid is call.grid for call in self.calls):  # a constant fill reuses one
                # Keep only a transformer's last call: earlier ones are intermediate glimpses.
                self.calls = [
                    other
                    for other in self.calls
                    if transformer is None or other.transformer is not transformer
                ]
                self.calls.append(_SamplerCall(name, images, grid, transformer))
        return function(*args, **(kwargs or {}))


def _get_initial_scale(call: _SamplerCall) -> Tensor:
    """Return the window's scale on each grid axis before training, from the stages' `window`."""
    stages = call.get_stages()
    if isinstance(call.transformer, IteratedTransformer):  # a shared stage counts each time
        stages = list(call.transformer.stages)  # type: ignore[arg-type]
    windows = [as_window_pair(stage.window)[::-1] for stage in stages]
    return torch.tensor(windows).prod(0) if windows else torch.ones(call.grid.shape[-1])


def _compute_jacobians(grid: Tensor) -> Tensor:
    """Compute the warp's Jacobian at about 8 grid cells per axis: N x cells x D x D."""
    counts = grid.shape[1:-1]
    cells = (slice(None), *(slice(0, count - 1, max(1, count // 8)) for count in counts))
    columns = [grid.diff(dim=axis + 1)[cells] * count / 2 for axis, count in enumerate(counts)]
    return torch.stack(columns[::-1], -1).flatten(1, -3)


def _find_collapsed(call: _SamplerCall, jacobians: Tensor, initial_scale: Tensor) -> Tensor:
    """Return whether each image's window has almost no area, or almost no thickness."""
    initial_area = float(initial_scale.prod())
    # A transformer that was configured with so small a window is measured against that window.
    min_area = MIN_AREA * (initial_area if initial_area < 1.001 * MIN_AREA else 1)
    is_small = jacobians.det().abs().mean(1) < min_area
    jacobian = jacobians.mean(1)
    min_scale = torch.linalg.svdvals(jacobian)[:, -1]
    in_pixels = jacobian * torch.tensor(call.images.shape[:1:-1])[:, None]
    is_thin = (min_scale < MIN_SCALE) & (torch.linalg.svdvals(in_pixels)[:, -1] < 4)
    if call.transformer:
        is_thin |= min_scale < MIN_SCALE * initial_scale.min()
    return is_small | is_thin


def _find_geometry_faults(call: _SamplerCall) -> dict[str, float]:
    """Map each fault of the sampling grid to the fraction of the images that have it."""
    grid, initial_scale = call.grid.detach().cpu().float(), _get_initial_scale(call)
    if not (grid.isfinite().all() and call.images.isfinite().all()):
        return {"not finite": 1.0}
    coverage = (grid.abs() <= 1).all(-1).flatten(1).float().mean(1)
    affected = {"off the image": coverage < MIN_COVERAGE}
    if min(grid.shape[1:-1]) > 1:
        jacobians = _compute_jacobians(grid)
        affected["collapsed"] = _find_collapsed(call, jacobians, initial_scale)
        affected["mirrored"] = (jacobians.mean(1).det() < 0) & ~affected["collapsed"]
    fractions = {fault: float(mask.float().mean()) for fault, mask in affected.items()}
    faults = {name: value for name, value in fractions.items() if value > MIN_AFFECTED_FRACTION}
    grid = grid / initial_scale
    identities = _build_identity_grids(grid.shape[1:-1])
    displacement = torch.stack([(grid - identity).abs().max() for identity in identities]).min()
    if displacement < MIN_DISPLACEMENT:
        faults["identity"] = 1.0
    elif len(grid) > 1 and not _are_all_equal(call.images):
        deviation = grid.var(0).mean().sqrt()
        if deviation < compute_min_deviation(displacement):
            faults["same theta"] = 1.0
    return faults


def compute_min_deviation(displacement: Tensor) -> Tensor:
    """Return the standard deviation under which a batch's grids count as one fixed crop."""
    # Small relative to both the window's size and its `displacement` from the identity.
    return (displacement / 40).clamp(0.001, 0.01)


def _build_identity_grids(grid_size: Sequence[int]) -> Iterator[Tensor]:
    """Yield the identity grid for `align_corners=False`, then for `align_corners=True`."""
    for spacing in partial(pixel_centres, like=torch.zeros(())), partial(torch.linspace, -1, 1):
        yield torch.stack(torch.meshgrid([spacing(n) for n in grid_size], indexing="ij")[::-1], -1)


def _are_all_equal(images: Tensor) -> bool:
    return images.numel() > 0 and bool((images == images[:1]).all())


def _iterate_tensors(output: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested mappings, sequences and dataclasses."""
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Mapping | list | tuple) or is_dataclass(output):
        children = vars(output) if is_dataclass(output) else output
        for child in children.values() if isinstance(children, Mapping) else children:
            yield from _iterate_tensors(child)


def _find_gradient_faults(
    call: _SamplerCall, model: nn.Module, loss: Tensor | float
) -> dict[str, float]:
    """Check that finite, non-zero gradients flow from `loss` through the grid to parameters."""

    def compute_gradients(
        output: Tensor, inputs: list[Tensor], upstream: Tensor | None = None
    ) -> list[Tensor]:
        inputs = [tensor for tensor in inputs if tensor.requires_grad]
        gradients = inputs and torch.autograd.grad(
            output, inputs, upstream, retain_graph=True, allow_unused=True
        )
        return [gradient for gradient in gradients if gradient is not None]

    grid_gradients = compute_gradients(loss, [call.grid]) if isinstance(loss, Tensor) else []
    if not grid_gradients:
        return {"no gradient": 1.0}
    modules = [call.transformer or model]
    # A head that is still zero passes no gradient to its localiser, which is not a fault.
    modules += [stage.localiser for stage in call.get_stages() if stage.head.weight.any()]
    parameters: list[list[Tensor]] = [list(module.parameters()) for module in modules]
    module_gradients = [
        compute_gradients(call.grid, group, grid_gradients[0]) for group in parameters if group
    ]
    if not all(gradient.isfinite().all() for group in module_gradients for gradient in group):
        return {"not finite": 1.0}
    return (
        {}
        if all(any(g.any() for g in group) for group in module_gradients)
        else {"no gradient": 1.0}
    )


def _describe_faults(
    call: _SamplerCall, faults: dict[str, float]
) -> Iterator[tuple[str, str, str]]:
    """Yield (module name, fault, explanation) for each fault."""
    if faults.keys() - {"same theta", "no gradient"}:
        faults.pop("same theta", None)  # the other fault explains it
    is_non_rigid = any(isinstance(s.transform, Affine | ThinPlateSpline) for s in call.get_stages())
    for fault, fraction in faults.items():
        suggestion = (
            SIMILARITY_ADVICE if is_non_rigid and fault in ("collapsed", "mirrored") else ""
        )
        yield call.name, fault, ADVICE[fault].format(fraction=fraction) + suggestion


def _diagnose_thetas(thetas: Tensor, images: Tensor | None) -> Diagnosis:
    thetas = thetas[None] if thetas.ndim == (3 if is_spline(thetas) else 2) else thetas
    if not len(thetas):
        raise ValueError("model must hold at least one theta; got an empty batch")
    grid = build_theta_grid(thetas, SCALE_GRID_SIZE)
    call = _SamplerCall(
        "theta", torch.empty(0, 0, *DEFAULT_IMAGE_SIZE) if images is None else images, grid
    )
    return Diagnosis(tuple(_describe_faults(call, _find_geometry_faults(call))))


def diagnose(
    model: nn.Module | ArrayLike, images: Tensor | None = None, **keywords: Any
) -> Diagnosis:
    """Run a batch through a model, and report the faults of each of its warps.

    The faults are "identity", "off the image", "collapsed", "mirrored", "not finite",
    "no gradient" and "same theta". A window has collapsed if it is nearly a line, or covers under
    1% of the image's area (of its initial area, if `window` made it that small). "off the image",
    "collapsed" and "mirrored" are counted per image, and reported above 10% of the batch.

    Args:
        model: any module that calls `grid_sample`, which is copied and so left unchanged. Or a
            batch of thetas.
        images: a float tensor, N x C x H x W. Optional with thetas.
        **keywords: passed to the model's `forward`.

    Returns:
        A `Diagnosis`.

    Raises:
        ValueError: if the batch is empty, or the model never calls `grid_sample`.

    >>> from stn_utils import SpatialTransformer
    >>> diagnose(SpatialTransformer(1), torch.rand(4, 1, 28, 28)).faults
    {'identity'}
    >>> diagnose([[[-1, 0, 0], [0, 1, 0]]]).faults
    {'mirrored'}
    """
    if not isinstance(model, nn.Module):
        return _diagnose_thetas(as_theta(model), images)
    if images is None or not len(images):
        raise ValueError("images must hold at least one image to run through the model")
    if not isinstance(images, Tensor) or images.ndim != 5:  # a 3-D model validates its own input
        check_images(images)
    device = next(model.parameters(), images).device
    with torch.inference_mode(False), torch.enable_grad(), use_seed(0, device):
        model = copy_for_inference(model)
        with _SamplerRecorder(model) as recorder:
            output = model(images.detach().to(device, copy=True), **keywords)
        if not recorder.calls:
            raise ValueError(
                f"this {type(model).__name__} holds no SpatialTransformer that it uses, "
                "and never calls grid_sample"
            )
        # A random projection of the outputs is enough to test gradient flow.
        loss = sum(
            (t * torch.randn_like(t)).sum() for t in _iterate_tensors(output) if t.requires_grad
        )
        findings: list[tuple[str, str, str]] = []
        for call in recorder.calls:
            faults = _find_geometry_faults(call)
            if "not finite" not in faults:
                faults |= _find_gradient_faults(call, model, loss)
            findings += _describe_faults(call, faults)
    return Diagnosis(tuple(findings))
