"""The plot of an evaluation: accuracy against size, and against the number of steps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tercet.figures import create_figure
from tercet.reasoning.results import AccuracyRow
from tercet.storage import PathLike

type _Curves = dict[str, list[tuple[int, AccuracyRow]]]  # by label: each x, with its row


def plot_accuracy(rows: Sequence[AccuracyRow], file: PathLike, force: bool = False) -> None:
    """The size panel shows each model at its default steps, or else at its most. The steps panel needs such rows."""
    has_several_tasks = len({row.task for row in rows}) > 1

    def format_size(row: AccuracyRow) -> str:
        return " ".join(filter(None, [row.task if has_several_tasks else None, row.size])) or "all"

    sizes = list(dict.fromkeys(map(format_size, rows)))
    by_size: _Curves = defaultdict(list)
    by_steps: _Curves = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.steps or math.inf):
        if (row.steps or math.inf) == max(other.steps or math.inf for other in rows if other.model == row.model):
            label = f"{row.model}, {row.steps} steps" if row.steps else row.model
            by_size[label].append((sizes.index(format_size(row)), row))
        if row.steps:
            by_steps[f"{row.model}, {format_size(row)}"].append((row.steps, row))
    with create_figure(file, (12 if by_steps else 7, 4.5), force) as figure:
        size_axes, *steps_axes = figure.subplots(1, 2 if by_steps else 1, squeeze=False).flat
        _draw_curves(size_axes, by_size, "size")
        size_axes.set_xticks(range(len(sizes)), sizes, rotation=30 if has_several_tasks else 0)
        for axes in steps_axes:
            _draw_curves(axes, by_steps, "steps")
            step_counts = sorted({row.steps for row in rows if row.steps})
            axes.set_xscale("log", base=2)
            axes.set_xticks(step_counts, list(map(str, step_counts)))


def _draw_curves(axes: Any, curves: _Curves, x_label: str) -> None:
    for label, points in curves.items():
        x, rows = zip(*points, strict=True)
        errors = [[100 * abs(row.interval[side] - row.accuracy) for row in rows] for side in (0, 1)]
        axes.errorbar(x, [100 * row.accuracy for row in rows], errors, marker="o", capsize=3, label=label)
    axes.set(xlabel=x_label, ylabel="solved (%), with 95% interval", ylim=(-3, 103))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
