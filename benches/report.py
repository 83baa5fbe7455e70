"""`report.py RESULTS.json` puts saved results into docs/benchmarks.md, as tables and a plot."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from figures import COLUMNS, Figure, amount

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
PLOT = PAGE.with_suffix(".svg")
START, END = "<!-- results -->\n", "<!-- end of results -->\n"
COLOURS = {"Needle": "#d95f02", "Lance": "#1b6ca8"}


def load(results: Path) -> dict[str, Any]:
    return dict(json.loads(results.read_text())) if results.exists() else {}


def table(race: str, figures: list[Figure]) -> str:
    rows = [COLUMNS, *(figure.cells() for figure in figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return f"### {race}\n\n" + "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def conditions(result: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in result["versions"].items())
    return f"Measured on {result['machine']}, with {result['rows']:,} rows and seed {result['seed']}; {versions}.\n"


def plot(lakes: dict[str, list[Figure]]) -> None:
    """One row of dots for each engine, on a log scale, in a panel for each lake."""
    from matplotlib import pyplot, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "needle", "font.size": 10})
    sheet, panels = pyplot.subplots(len(lakes), sharex=True, squeeze=False, figsize=(8, 0.6 + 1.6 * len(lakes)))
    for [panel], (lake, figures) in zip(panels, lakes.items(), strict=True):
        ms = {"Needle": figures[0].value} | {str(figure.other): figure.other_value or 0 for figure in figures}
        panel.scatter(ms.values(), ms.keys(), color=[COLOURS.get(engine, "#777777") for engine in ms], zorder=2)
        for engine, value in ms.items():
            panel.annotate(amount(value, "ms"), (value, engine), (7, 0), textcoords="offset points", va="center")
        panel.set_title(lake, loc="left", fontweight="bold")
        panel.set(xscale="log", xlim=(0.1, 2000), ylim=(len(ms) - 0.4, -0.6))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(axis="x", color="#e5e5e5")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1][0].set_xlabel("Median milliseconds for one key's rows (log scale; left is faster)")
    sheet.tight_layout()
    sheet.savefig(PLOT, metadata={"Date": None, "Creator": None})


def publish(path: Path) -> None:
    results = json.loads(path.read_text())
    races = {
        race: [Figure(*(saved[field.name] for field in fields(Figure))) for saved in result["figures"]]
        for race, result in results.items()
    }
    parts = list(dict.fromkeys(map(conditions, results.values())))
    if lakes := {race.removeprefix("lookup-"): races[race] for race in races if race.startswith("lookup-")}:
        plot(lakes)
        parts.append(f"![Median time for one key, by lake and engine]({PLOT.name})\n")
    parts += [table(race, figures) for race, figures in races.items()]
    page = PAGE.read_text()
    PAGE.write_text(page[: page.index(START)] + "\n".join([START, *parts, page[page.index(END) :]]))


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
