"""Draws wall times as an SVG bar chart."""

from collections.abc import Iterator, Mapping
from html import escape

from .results import Result

WIDTH, LABEL_WIDTH, LONGEST_BAR, ROW, MARGIN = 800, 160, 420, 26, 16


def _bars(results: Mapping[str, Result], top: int) -> Iterator[str]:
    walls = {engine: result.median.wall_seconds for engine, result in results.items()}
    baseline = next(iter(walls))
    for place, engine in enumerate(sorted(walls, key=walls.__getitem__)):
        y, width = top + place * ROW, LONGEST_BAR * walls[engine] / max(walls.values())
        colour = "#d9480f" if engine == baseline else "#868e96"
        ratio = "" if engine == baseline else f", {walls[engine] / walls[baseline]:.1f} times as long"
        yield f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(engine)}</text>'
        yield f'<rect x="{LABEL_WIDTH}" y="{y - 14}" width="{width:.1f}" height="18" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + width + 8:.1f}" y="{y}">{walls[engine]:.1f} s{ratio}</text>'


def svg(groups: Mapping[str, Mapping[str, Result]]) -> str:
    """Each group has its title and its own scale. The background is white, so that it reads on a dark page too."""
    shapes, y = [], ROW
    for title, results in groups.items():
        shapes.append(f'<text x="{MARGIN}" y="{y}" font-weight="bold">{escape(title)}</text>')
        shapes.extend(_bars(results, y + ROW))
        y += (len(results) + 1) * ROW + MARGIN
    size = f'width="{WIDTH}" height="{y - ROW}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {y - ROW}" role="img"',
            ' font-family="sans-serif" font-size="13" fill="#212529">',
            "<title>Wall time; shorter is better</title>",
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
