"""An evaluation report: the error's confidence interval, the error by class, and data leakage."""

import math
from dataclasses import dataclass

from torch import Tensor

Z_95 = 1.96  # the normal quantile for a two-sided 95% interval


def count_effective_samples(groups: Tensor) -> float:
    """Return the effective sample size of N images, if those of a group all fail together.

    The true correlation is lower, but a few groups with a few errors cannot estimate it.
    """
    return len(groups) ** 2 / float(groups.unique(return_counts=True)[1].square().sum())


def compute_error_interval(misclassified: Tensor, groups: Tensor) -> tuple[float, float]:
    """Compute Wilson's 95% interval, in %, from a boolean mask of N images and their group ids."""
    rate, weight = float(misclassified.double().mean()), Z_95**2 / count_effective_samples(groups)
    centre, margin = rate + weight / 2, math.sqrt(weight * rate * (1 - rate) + weight**2 / 4)
    return 100 * max(0, centre - margin) / (1 + weight), 100 * (centre + margin) / (1 + weight)


@dataclass(frozen=True)
class Report:
    """A model's results on its test set, or on held-out images. Printing it gives a summary.

    Attributes:
        interval: the 95% confidence interval of the error, in %.
        by_class: each class's (misclassified, total) counts of test images, by name.
        copies: the number of test images that have a near-duplicate in the training set.
    """

    interval: tuple[float, float]
    by_class: dict[str, tuple[int, int]]
    copies: int

    def __repr__(self) -> str:
        tested = {name: counts for name, counts in self.by_class.items() if counts[1]}
        error_count, total = map(sum, zip(*tested.values()))
        rates = {name: 100 * errors / count for name, (errors, count) in tested.items()}
        worst = [name for name in sorted(rates, key=lambda name: -rates[name])[:5] if rates[name]]
        lines = [
            f"{error_count:,} of {total:,} wrong: {100 * error_count / total:.2f}% "
            f"(95% interval {self.interval[0]:.1f}% to {self.interval[1]:.1f}%)",
            f"balanced error (the mean over classes): {sum(rates.values()) / len(rates):.1f}%",
        ]
        if worst:
            entries = (f"{n} {rates[n]:.0f}% ({tested[n][0]} of {tested[n][1]})" for n in worst)
            lines.append(f"worst classes: {', '.join(entries)}")
        if untested := [name for name in self.by_class if name not in tested]:
            lines.append(f"not tested, so they may be worse: {', '.join(untested)}")
        if self.copies:
            warning = "are near-duplicates of training images, so expect more errors on new ones"
            lines.append(f"{self.copies:,} test images {warning}")
        return "\n".join(lines)


def build_report(
    logits: Tensor, labels: Tensor, groups: Tensor, classes: list[str], copies: int
) -> Report:
    """Build the report for N images, from their logits, labels and group ids."""
    misclassified = logits.argmax(1) != labels
    errors, totals = (x.bincount(minlength=len(classes)) for x in (labels[misclassified], labels))
    by_class = dict(zip(classes, zip(errors.tolist(), totals.tolist())))
    return Report(compute_error_interval(misclassified, groups), by_class, copies)
