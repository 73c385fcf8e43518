"""The README's chart: records a second for each tool, in four workloads."""

from results import Result, Speed

PANELS = {
    "unique": ("Every key different", "50,000 records, instant answers"),
    "repeats": ("Keys that repeat", "1,000,000 records, 1,000 keys"),
    "latency": ("A slow service", "10,000 keys, 50 ms each, 256 at a time"),
    "real-log": ("A real access log", "10,000 lines, 50 ms a key, 64 at a time"),
}
MARGIN, HEADING = 24, 44
PANEL_WIDTH, PANEL_HEIGHT = 440, 250
LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 146, 190, 23

# The chart brings its own background, so it is readable even where the page's theme is not the system's.
STYLE = """
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.card { fill: #ffffff; stroke: #d1d9e0 }
.title { font-size: 16px; font-weight: 600 }
.strong { font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.ours { fill: #0969da }
.peer { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .card { fill: #0d1117; stroke: #3d444d }
  .note { fill: #9198a1 }
  .ours { fill: #4493f8 }
  .peer { fill: #656c76 }
}
"""


def text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{content}</text>'


def panel(left: int, top: int, title: str, note: str, speeds: list[Speed]) -> list[str]:
    parts = [text(left, top + 14, title, "strong"), text(left, top + 31, note, "note")]
    fastest = max(speed.records_per_s for speed in speeds)
    for row, speed in enumerate(speeds):
        x, y = left + LABEL_WIDTH, top + 44 + row * ROW_HEIGHT
        width = max(1, BAR_WIDTH * speed.records_per_s / fastest)
        bar, weight = ("ours", "strong") if speed.tool.startswith("enrich") else ("peer", "")
        parts += [
            text(x - 8, y + 13, speed.tool, weight, "end"),
            f'<rect x="{x}" y="{y}" width="{width:.1f}" height="17" class="{bar}"/>',
            text(x + width + 6, y + 13, f"{float(f'{round(speed.records_per_s):.3g}'):,.0f}", weight),
        ]
    return parts


def draw(results: dict[str, Result]) -> str:
    width, height = 2 * PANEL_WIDTH + MARGIN, 2 * PANEL_HEIGHT + HEADING + MARGIN + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>Records a second: enrich and six other tools, in four workloads</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="card"/>',
        text(MARGIN, 33, "Records enriched a second", "title"),
    ]
    for index, (name, (title, note)) in enumerate(PANELS.items()):
        left, top = MARGIN + index % 2 * PANEL_WIDTH, HEADING + 8 + index // 2 * PANEL_HEIGHT
        ours, *others = results[name].speeds
        slowest = results["shapes"].speeds if name == "repeats" else []
        parts += panel(left, top, title, note, [ours, *slowest, *others])
    footnote = f"Each panel has its own scale. Against nginx on loopback; {results['unique'].setting['machine']}."
    return "\n".join([*parts, text(MARGIN, height - 14, footnote, "note"), "</svg>\n"])
