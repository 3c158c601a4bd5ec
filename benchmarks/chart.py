"""Draws each contender's speed as a share of toolq's, one panel for each workload."""

_PANEL, _LABEL, _BAR, _ROW, _TOP = 440, 100, 270, 22, 34
_HEIGHT = _TOP + 5 * _ROW + 16


def _panel(index: int, title: str, costs: dict[str, float]) -> str:
    speeds = {who: costs["toolq"] / cost for who, cost in costs.items() if who != "in process"}
    parts = [f'<text y="20" font-weight="600">{title}: speed, with toolq at 100%</text>']
    for row, (who, speed) in enumerate(sorted(speeds.items(), key=lambda each: -each[1])):
        y, width = _TOP + row * _ROW, max(_BAR * speed / max(speeds.values()), 1)
        colour = "#0f766e" if who == "toolq" else "#a8b1bd"
        parts += [
            f'<text y="{y + 13}">{who}</text>',
            f'<rect x="{_LABEL}" y="{y}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>',
            f'<text x="{_LABEL + width + 6:.0f}" y="{y + 13}">{speed:.0%}</text>',
        ]
    return (
        f'<g transform="translate({16 + index % 2 * _PANEL} {4 + index // 2 * _HEIGHT})">{"".join(parts)}</g>'
    )


def draw(costs: dict[str, dict[str, float]]) -> str:
    panels = "\n".join(_panel(index, *workload) for index, workload in enumerate(costs.items()))
    text = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    size = f'width="{2 * _PANEL + 16}" height="{2 * _HEIGHT + 8}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {text}>\n'
        f'<rect {size} rx="6" fill="#fff"/>\n{panels}\n</svg>\n'
    )
