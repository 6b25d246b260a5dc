"""Draws the ratios of a page's first table against their targets, on a log scale."""

import argparse
import math
from dataclasses import dataclass
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"

MARGIN = 16
LETTER_WIDTH = 7.2
PANEL_WIDTH = 310
# Beside a panel's outermost marks, for their labels.
LABEL_ROOM = 58
ROW_HEIGHT = 26
TOP = 64

# The background is drawn too, since a page's theme need not be the browser's.
STYLE = """
svg { --page: #ffffff; --text: #1f2328; --faint: #59636e; --rule: #dde2e7;
      --met: #0969da; --missed: #bc4c00; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --text: #e6edf3; --faint: #9198a1; --rule: #2a313c;
        --met: #58a6ff; --missed: #f0883e }
}
rect { fill: var(--page) }
text { fill: var(--text); dominant-baseline: central }
.title { font-weight: 600 }
.note { fill: var(--faint); font-size: 12px }
.rule { stroke: var(--rule) }
.parity { stroke: var(--faint) }
.target { stroke: var(--text); stroke-width: 2 }
.met { --mark: var(--met) }
.missed { --mark: var(--missed) }
line.met, line.missed { stroke: var(--mark); stroke-width: 2; opacity: 0.5 }
circle { stroke: var(--mark); stroke-width: 2; fill: var(--mark) }
circle.missed { fill: var(--page) }
text.met, text.missed { fill: var(--mark); font-size: 12px; font-weight: 600;
                        stroke: var(--page); stroke-width: 4; paint-order: stroke }
"""


@dataclass
class Result:
    label: str
    ratio: float
    target: float | None


@dataclass
class Panel:
    title: str
    # One for each row, or None where nothing was measured.
    results: list[Result | None]


def first_table(page: str) -> list[list[str]]:
    """The header and rows, without Markdown's marks."""
    lines = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    rows = [
        [cell.strip(" *").replace("`", "") for cell in line.strip()[1:-1].split("|")]
        for line in takewhile(lambda line: line.startswith("|"), lines)
    ]
    if len(rows) < 3 or any(len(row) != len(rows[0]) for row in rows):
        raise ValueError("the first table is missing, empty or ragged")
    return [rows[0], *rows[2:]]


def times(cell: str) -> float | None:
    if cell in ("", "-", "–", "—"):
        return None
    value = float(cell.removesuffix("×").replace(",", ""))
    if not 0 < value < math.inf:
        raise ValueError(f"{cell} has no place on a log scale")
    return value


def panels(table: list[list[str]]) -> list[Panel]:
    """One for each run of four columns: the peer, Copra, Ratio and Target."""
    header, *rows = table
    found = []
    for at in range(3, len(header) - 1):
        if header[at : at + 2] == ["Ratio", "Target"]:
            panel = Panel(f"{header[at - 1]} against {header[at - 2]}", [])
            for row in rows:
                ratio, target = times(row[at]), times(row[at + 1])
                panel.results.append(Result(row[at], ratio, target) if ratio else None)
            found.append(panel)
    if not any(result for panel in found for result in panel.results):
        raise ValueError("the first table has no figure under Ratio and Target")
    return found


def text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} class="{kind}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    ends = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
    return f'<line {ends} class="{kind}"/>'


def dot(x: float, y: float, kind: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" class="{kind}"/>'


def tick(x: float, y: float) -> str:
    return line(x, y - 8, x, y + 8, "target")


def row_middle(index: int) -> float:
    return TOP + (index + 0.5) * ROW_HEIGHT


def draw_panel(panel: Panel, left: float, low: float, high: float) -> list[str]:
    def x_of(value: float) -> float:
        share = math.log(value / low) / math.log(high / low)
        return left + LABEL_ROOM + share * (PANEL_WIDTH - 2 * LABEL_ROOM)

    bottom = TOP + len(panel.results) * ROW_HEIGHT
    parts = [text(left + PANEL_WIDTH / 2, TOP - 14, panel.title, "title", "middle")]
    for power in range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1):
        x = x_of(10.0**power)
        parts.append(line(x, TOP, x, bottom, "rule" if power else "parity"))
        parts.append(text(x, bottom + 12, f"{10.0**power:g}×", "note", "middle"))
    for index, result in enumerate(panel.results):
        if result is None:
            continue
        x, y = x_of(result.ratio), row_middle(index)
        missed = result.target is not None and result.ratio < result.target
        kind = "missed" if missed else "met"
        if result.target is not None:
            target = x_of(result.target)
            parts += [line(target, y, x, y, kind), tick(target, y)]
        # The label goes on the side away from the target.
        label_x, anchor = (x - 9, "end") if missed else (x + 9, "start")
        parts += [dot(x, y, kind), text(label_x, y, result.label, kind, anchor)]
    return parts


def draw(table: list[list[str]]) -> str:
    names, shown = [row[0] for row in table[1:]], panels(table)
    results = [result for panel in shown for result in panel.results if result]
    values = [value for r in results for value in (r.ratio, r.target) if value]
    low, high = min(*values, 0.5), max(*values, 2.0)
    left = MARGIN + math.ceil(LETTER_WIDTH * max(map(len, names)))
    width = left + len(shown) * PANEL_WIDTH + MARGIN
    height = TOP + len(names) * ROW_HEIGHT + 2 * MARGIN

    title = "Times as fast as the peer"
    key = width - 250
    parts = [
        f"<title>{title}</title><style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" rx="6"/>',
        text(MARGIN, 20, f"{title}, on a log scale", "title"),
        tick(key, 20) + text(key + 10, 20, "target", "note"),
        dot(key + 80, 20, "met") + text(key + 92, 20, "met", "note"),
        dot(key + 150, 20, "missed") + text(key + 162, 20, "missed", "note"),
    ]
    for index, name in enumerate(names):
        y = TOP + index * ROW_HEIGHT
        parts.append(line(MARGIN, y, width - MARGIN, y, "rule"))
        parts.append(text(MARGIN, row_middle(index), name))
    for index, panel in enumerate(shown):
        parts += draw_panel(panel, left + index * PANEL_WIDTH, low, high)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=DOCS / "performance.md")
    page: Path = parser.parse_args().page
    try:
        picture = draw(first_table(page.read_text(encoding="utf-8")))
    except (OSError, ValueError) as error:
        parser.error(f"{page}: {error}")
    page.with_suffix(".svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
