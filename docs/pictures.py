"""Redraw the pictures in images/, from the examples and from the benchmark page."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS_DIRECTORY = Path(__file__).parent
EXAMPLE_BY_IMAGE = {
    "descent_path": "plot_descent_path",
    "margin": "plot_svm_margin",
    "dual_solvers": "plot_dual_solvers",
}


def read_first_benchmark():
    """Return the implementations and the times by case, from the page's first table."""
    table = re.search(
        r"(^\|.*\n)+", (DOCS_DIRECTORY / "benchmarks.md").read_text(), re.M
    )[0]
    header, _, *rows = (
        [cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines()
    )
    times = {
        case: [np.nan if cell[:1] in ("", ">") else float(cell) for cell in cells]
        for case, *cells, _ in rows
    }
    return header[1:-1], times


def draw_speed_chart():
    names, times = read_first_benchmark()
    seconds, y_positions = np.array(list(times.values())), np.arange(len(times))
    _, ax = plt.subplots(figsize=(8, 5.5), layout="constrained")
    ax.hlines(
        y_positions, seconds[:, 0], np.nanmax(seconds, axis=1), color="0.85", zorder=0
    )
    for name, column, marker in zip(names, seconds.T, "osD^", strict=True):
        ax.scatter(column, y_positions, marker=marker, label=name)
    ax.set_yticks(
        y_positions,
        [
            case.replace(" standardized,", "").removesuffix(", standardized")
            for case in times
        ],
    )
    ax.set(xscale="log", xlabel="seconds to fit, on two cores")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)


def save_figure(name):
    plt.figure(plt.get_fignums()[0]).savefig(
        DOCS_DIRECTORY / "images" / f"{name}.png", dpi=90
    )
    plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.show = lambda: None
    draw_speed_chart()
    save_figure("speed")
    for name, example in EXAMPLE_BY_IMAGE.items():
        runpy.run_path(str(DOCS_DIRECTORY.parent / "examples" / f"{example}.py"))
        save_figure(name)
