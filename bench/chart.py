"""The speed-ups as an SVG bar chart."""

import math
from html import escape

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 140, 56, 76, 34
BAR, GAP = 13, 12
COLOURS = ["#1f6fb2", "#e08a1e", "#3a9d6b", "#8a5fb8"]
INK, FAINT = "#24292f", "#e3e6ea"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def bar_chart(heading: str, series: list[str], groups: dict[str, list[float | None]]) -> str:
    """Each group has a ratio for each series. The last group is the summary, and is set in bold."""
    largest = max([1.0, *(value for values in groups.values() for value in values if value)])
    step = 0.5 * math.ceil(largest / 5)
    ticks = math.ceil(largest / step)
    scale = (WIDTH - LEFT - RIGHT) / (ticks * step)
    pitch = len(series) * BAR + GAP
    plot_height = len(groups) * pitch
    height = TOP + plot_height + BOTTOM

    # The background is opaque, so that the chart can be read on a dark page too.
    parts = [box(0, 0, WIDTH, height, "#ffffff")]
    parts.append(text(16, 28, heading, 'font-size="15" font-weight="bold"'))
    for index, name in enumerate(series):
        parts.append(box(LEFT + 110 * index, 47, 11, 11, COLOURS[index % len(COLOURS)]))
        parts.append(text(LEFT + 110 * index + 17, 57, name))
    for value in (tick * step for tick in range(ticks + 1)):
        x = LEFT + value * scale
        parts.append(box(x - 0.5, TOP, 1, plot_height, FAINT))
        parts.append(text(x, TOP + plot_height + 18, f"{value:g}", 'text-anchor="middle"'))
    parts.append(box(LEFT + scale - 0.75, TOP - 4, 1.5, plot_height + 6, INK))

    for row, (name, values) in enumerate(groups.items()):
        top = TOP + row * pitch + GAP / 2
        weight = 'font-weight="bold"' if row == len(groups) - 1 else ""
        middle = top + len(values) * BAR / 2
        parts.append(text(LEFT - 10, middle + 4, name, f'text-anchor="end" {weight}'))
        for index, ratio in enumerate(values):
            if ratio is None:
                continue
            y, end = top + index * BAR, LEFT + ratio * scale
            parts.append(box(LEFT, y, ratio * scale, BAR - 1, COLOURS[index % len(COLOURS)]))
            parts.append(box(end + 2, y, 34, BAR - 1, "#ffffff"))  # no line runs through a figure
            parts.append(text(end + 5, y + BAR - 3, f"{ratio:.2f}", f'font-size="11" {weight}'))

    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([opening, f"<title>{escape(heading)}</title>", *parts, "</svg>", ""])
