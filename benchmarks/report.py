"""Write the results into the docs: a summary, every case, and a chart."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.timing import geometric_mean, row

DOCS = Path(__file__).parents[1] / "docs"


def amount(value):
    if value > 1e4:
        return f"{value / 1e6:,.0f} MB"
    return f"{value * 1e6:.1f} µs" if value < 1e-3 else f"{value * 1e3:,.2f} ms"


def case_row(result, peak):
    peer = min(result.peers, key=result.peers.get)
    share = f"{result.flops / result.ours / peak:.0%}" if result.flops else ""
    theirs = f"{amount(result.peers[peer])} ({peer})"
    return row(result.case, amount(result.ours), theirs, f"{result.ratio:.2f}", share)


def summary(results):
    lines = [
        row("Work", "Peer", "Cases", "Mean ratio", "Worst", "Goal (mean, worst)"),
        row(*["---"] * 6),
    ]
    for suite, found in results.items():
        ratios = [result.ratio for result in found]
        figures = f"**{geometric_mean(ratios):.2f}x**", f"{min(ratios):.2f}x"
        lines.append(row(suite.title, suite.peer, str(len(found)), *figures, suite.goal))
    return "\n".join(lines)


def chart(results):
    figure = Figure(figsize=(8, 0.36 * len(results) + 0.9), layout="constrained")
    axes = figure.subplots()
    for place, found in enumerate(results.values()):
        ratios = [result.ratio for result in found]
        mean = geometric_mean(ratios)
        axes.barh(place, mean - 1, 0.62, left=1, color="#2f6fde")
        axes.plot(ratios, [place] * len(ratios), "|", color="#14213d", alpha=0.45, markersize=7)
        beside = {"transform": axes.get_yaxis_transform(), "va": "center", "weight": "bold"}
        axes.text(1.01, place, f"{mean:.1f}x", **beside)
    axes.axvline(1, color="#555", linewidth=1)
    axes.set_xscale("log")
    ticks = [tick for tick in (0.5, 1, 2, 3, 5, 10, 20, 50) if tick <= axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(results)), [f"{suite.title}, vs {suite.peer}" for suite in results])
    axes.invert_yaxis()
    axes.set_xlabel("Bars: geometric mean. Ticks: single cases.")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.suptitle("How many times faster bptt is", weight="bold")
    figure.savefig(DOCS / "images/speed.png", dpi=110)


def write(results, setting, peak):
    page = DOCS / "performance.md"
    block = f"<!-- results -->\n{summary(results)}\n\n{setting}\n<!-- end -->"
    text = re.sub(
        "<!-- results -->.*<!-- end -->", lambda _: block, page.read_text("utf-8"), flags=re.S
    )
    page.write_text(text, "utf-8")

    lines = ["# Every benchmark case", "", "`make bench` writes this page, and"]
    lines += [
        "[performance.md](performance.md) has its method. Shapes are batch, steps, inputs, hidden."
    ]
    for suite, found in results.items():
        lines += ["", f"## {suite.title}", "", row("Case", "bptt", "Best peer", "Ratio", "Of peak")]
        lines += [row(*["---"] * 5), *(case_row(result, peak) for result in found)]
    (DOCS / "performance-cases.md").write_text("\n".join(lines) + "\n", "utf-8")
    chart({suite: found for suite, found in results.items() if suite.name != "memory"})
