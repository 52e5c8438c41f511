"""Score the drawing pad's networks on real pen strokes.

    python -m benchmarks.accuracy.pad FILE

FILE is gzipped JSON, a list of {"label": 8, "strokes": [[[x, y], ...], ...]} with y pointing up.
Its first half is for choosing settings, and its second is the one reported.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stn_utils import error_rate, pretrained
from stn_utils.devices import use_seed
from stn_utils.experiments.handwriting import (
    CANVAS_SIZE,
    PEN_WIDTH,
    apply_random_pose,
    rasterise_strokes,
)

from ..harness import Table, build_parser, report_table

SIZES = (0.25, 0.4, 0.6, 0.8, 0.95)


def resample_strokes(strokes: list[list[list[float]]], count: int = 400) -> Tensor:
    """Return `count` x 2 evenly spaced points along a digit's strokes, with y pointing down."""
    lines = [np.array(stroke + stroke[-1:], float) for stroke in strokes if stroke]
    starts = np.concatenate([line[:-1] for line in lines])
    steps = np.concatenate([np.diff(line, axis=0) for line in lines])
    arc_length = np.concatenate([[0], np.cumsum(np.linalg.norm(steps, axis=1) + 1e-6)])
    indices = np.interp(
        np.linspace(0, arc_length[-1], count, endpoint=False),
        arc_length,
        np.arange(len(arc_length)),
    )
    points = starts[indices.astype(int)] + steps[indices.astype(int)] * (indices % 1)[:, None]
    return torch.tensor(points * [1, -1]).float()


def render_drawings(file: str, *, validation: bool = False) -> tuple[dict[float, Tensor], Tensor]:
    """Render half of the digits in `file` at each of `SIZES`, and return them with labels."""
    digits = json.loads(gzip.decompress(Path(file).read_bytes()))
    digits = digits[: len(digits) // 2] if validation else digits[len(digits) // 2 :]
    paths = torch.stack([resample_strokes(digit["strokes"]) for digit in digits])
    ones = torch.ones(len(paths))
    with use_seed(0):
        canvases = {
            size: rasterise_strokes(
                apply_random_pose(paths, size * ones), PEN_WIDTH * CANVAS_SIZE / 2 * ones
            )
            for size in SIZES
        }
    return canvases, torch.tensor([digit["label"] for digit in digits])


def measure_errors(file: str) -> Table:
    canvases, labels = render_drawings(file)
    rows = []
    for name in ("stn", "cnn"):
        errors = [
            error_rate(pretrained("drawn", name), images, labels) for images in canvases.values()
        ]
        rows.append([name.upper(), *(f"{error:.1f}" for error in [*errors, np.mean(errors)])])
    return Table(
        f"Error in % on {len(labels):,} digits written with a stylus, each drawn at a random "
        "position with the pad's pen. The columns give the digit's size as a share of the pad.",
        ["network", *(f"{size:.0%}" for size in SIZES), "mean"],
        rows,
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("file", metavar="FILE")
    report_table("pad", measure_errors(parser.parse_args().file))


if __name__ == "__main__":
    main()
