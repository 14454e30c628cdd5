"""The plot of a space's inspection."""

from tercet.concepts.evaluation.inspection import Inspection
from tercet.figures import create_figure
from tercet.storage import PathLike


def plot_inspection(inspection: Inspection, file: PathLike, force: bool = False) -> None:
    with create_figure(file, (10, 7), force) as figure:
        *curve_axes, histogram_axes = figure.subplots(2, 2).flat
        for axes, (label, points) in zip(curve_axes, inspection.curves.items(), strict=True):
            axes.plot(list(points), list(points.values()), marker="o")
            axes.axhline(inspection.autobleu, color="grey", linestyle=":", label="all clean vectors")
            axes.set(xlabel=label, ylabel="AutoBLEU", ylim=(0, 104))
        curve_axes[0].legend()
        histogram_axes.hist([entry.fragility for entry in inspection.fragility], bins=20)
        histogram_axes.set(xlabel="fragility: cosine distance under noise", ylabel="sentences")
