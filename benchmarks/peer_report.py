"""The tables and the chart of a comparison with other simulators."""

from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from tables import markdown, significant
from training import Figures

MUSTER = "Muster"
HELD = ", held to AVX2"
MUSTER_AVX2 = MUSTER + HELD
Results = dict[str, dict[str, Figures]]  # By workload, and then by simulator.

MEASURES: dict[str, Callable[[Figures], float]] = {
    "A round: times faster": lambda figures: figures.round_s,
    "Peak memory: times smaller": lambda figures: figures.peak_rss_mib,
    "Start to the end of round one: times sooner": lambda figures: figures.first_round_s,
}


def fastest_peer(row: dict[str, Figures]) -> str:
    peers = (title for title in row if title != MUSTER and not title.endswith(HELD))
    return min(peers, key=lambda title: row[title].round_s)


def ratios_table(results: Results) -> str:
    def ratios(measure: Callable[[Figures], float], ours: str, suffix: str = "") -> list[str]:
        return [f"{measure(row[fastest_peer(row) + suffix]) / measure(row[ours]):.2f}" for row in results.values()]

    rows = [["The fastest peer", *map(fastest_peer, results.values())]]
    for title, measure in MEASURES.items():
        rows.append([title, *ratios(measure, MUSTER)])
    rows.append(["A round, with both held to AVX2: times faster", *ratios(lambda f: f.round_s, MUSTER_AVX2, HELD)])
    rows.append(["A round, with only Muster held to AVX2: times faster", *ratios(lambda f: f.round_s, MUSTER_AVX2)])
    return markdown(["`muster train` against the fastest peer", *(f"`{name}`" for name in results)], rows)


def figures_table(results: Results) -> str:
    header = ["Workload", "", "Seconds a round", "Seconds to the end of round one", "Peak MiB", "Test accuracy"]
    rows = [
        [
            f"`{workload}`",
            title,
            significant(figures.round_s),
            significant(figures.first_round_s, 2),
            f"{figures.peak_rss_mib:,.0f}",
            f"{figures.accuracy:.3f} after {figures.rounds} rounds",
        ]
        for workload, row in results.items()
        for title, figures in sorted(row.items(), key=lambda item: item[1].round_s)
    ]
    return markdown(header, rows)


def draw_chart(results: Results, path: Path) -> None:
    """Writes an SVG file with a panel of bars for each workload."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "muster", "font.size": 9})
    figure = Figure(figsize=(3.3 * len(results), 2.6), layout="constrained")
    for axes, (workload, row) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        titles = sorted((t for t in row if not t.endswith(HELD)), key=lambda title: (-row[title].round_s, title))
        seconds = [row[title].round_s for title in titles]
        bars = axes.barh(
            titles, [1 / s for s in seconds], color=["#c2410c" if t == MUSTER else "#94a3b8" for t in titles]
        )
        axes.bar_label(bars, [f"{significant(s, 2)} s" for s in seconds], padding=3)
        axes.set(title=workload, xlabel="Rounds a second", xlim=(0, 1.35 / min(seconds)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
