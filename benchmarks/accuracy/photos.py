"""`train --data` with its defaults, beside a frozen ResNet-18 with a linear head.

    python -m benchmarks.accuracy.photos DIRECTORY...

Each directory is a dataset that `train --data` accepts. Run it on an idle machine, twice if the
weights have yet to be downloaded.
"""

import tempfile
from pathlib import Path

from ..harness import Table, build_parser, report_table, run_python

OPTIONS = {
    "the defaults": [],
    "frozen ResNet-18": ["--model=backbone", "--backbone=resnet18.a1_in1k"],
}


def measure_commands(directories: list[Path]) -> Table:
    rows = []
    for directory in directories:
        for name, options in OPTIONS.items():
            with tempfile.TemporaryDirectory() as output_directory:
                paths = [f"--data={directory}", f"--checkpoint={output_directory}/model"]
                run = run_python("-m", "stn_utils", "train", *paths, *options)
            error = f"{float(run.last_line.split()[-1].rstrip('%')):.1f}"
            rows.append([directory.name, name, error, f"{run.seconds:.0f}", f"{run.megabytes:.0f}"])
    return Table(
        "The whole command, with seed 0. The error is on the dataset's own test split if it has "
        "one, and otherwise from five-fold cross-validation. Both models get the same folds and "
        "the same linear head. Both have seen ImageNet, so their errors on its photos are "
        "optimistic.",
        ["dataset", "model", "error (%)", "seconds", "peak memory (MB)"],
        rows,
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    report_table("photos", measure_commands(parser.parse_args().directories))


if __name__ == "__main__":
    main()
