"""The results as an SVG: a panel of bars for each measure, on a linear scale from zero."""

from html import escape

from rig.results import MEASURES, medians, number
from rig.venvs import FLOORS, FRAMEWORKS

COLUMNS, PANEL_WIDTH, MARGIN, TOP = 3, 340, 24, 76
LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 136, 122, 19
# It paints its own background, so it can be read even where the page's theme is not the system's.
STYLE = """
text { font: 12px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #59636e }
.paper { fill: #ffffff } .title, .heading { fill: #1f2328; font-weight: 600 } .title { font-size: 17px }
.heading { font-size: 13px } rect.peer { fill: #afb8c1 } rect.floor { fill: #59636e }
.retinue { fill: #0969da; font-weight: 700 }
@media (prefers-color-scheme: dark) {
  text { fill: #9198a1 } .paper { fill: #0d1117 } .title, .heading { fill: #f0f6fc }
  rect.peer { fill: #4d5560 } rect.floor { fill: #b7bdc8 } .retinue { fill: #4493f8 }
}
"""


def text(x, y, words, style="", anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def panel(measure, found, x, y):
    yield text(x, y, measure.title, "heading")
    for position, (peer, value) in enumerate(sorted(found.items(), key=lambda item: item[1]), 1):
        style = "retinue" if peer == "retinue" else "floor" if peer in FLOORS else "peer"
        left, base = x + LABEL_WIDTH, y + 4 + position * ROW_HEIGHT
        length = max(BAR_WIDTH * value / max(found.values()), 1)
        yield text(left - 8, base, FRAMEWORKS[peer][0], style, "end")
        yield f'<rect x="{left}" y="{base - 10}" width="{length:.1f}" height="12" class="{style}"/>'
        yield text(left + length + 6, base, f"{number(value)} {measure.unit}", style)


def draw(rows):
    rows = [row for row in rows if row["peer"] != "baseline"]
    body, y = [], TOP + 16
    for start in range(0, len(MEASURES), COLUMNS):
        band = [(measure, medians(rows, measure)) for measure in MEASURES[start : start + COLUMNS]]
        for column, (measure, found) in enumerate(band):
            body += panel(measure, found, MARGIN + column * PANEL_WIDTH, y)
        y += max(len(found) for _, found in band) * ROW_HEIGHT + 44
    width, height = 2 * MARGIN + COLUMNS * PANEL_WIDTH, y - 16
    title = "Client CPU and memory, against a scripted model server"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        f"<title>{title}</title><style>{STYLE}</style>",
        f'<rect class="paper" width="{width}" height="{height}" rx="8"/>',
        text(MARGIN, 36, title, "title"),
        text(
            MARGIN,
            56,
            "Shorter is better. Medians of fresh processes. The bare loops have no features: they are floors.",
        ),
        *body,
        "</svg>\n",
    ]
    return "\n".join(lines)
