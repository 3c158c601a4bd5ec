"""Draws each contender's speed as a share of toolq's, one panel for each workload."""

_PANEL, _LABEL, _BAR, _ROW, _TOP, _MARGIN = 440, 100, 270, 22, 34, 16


def _panel(title: str, speeds: dict[str, float]) -> tuple[str, int]:
    """Returns its height too."""
    shares = {who: speed / speeds["toolq"] for who, speed in speeds.items() if who != "in-process"}
    parts = [f'<text y="20" font-weight="600">{title}: speed, with toolq at 100%</text>']
    for row, (who, share) in enumerate(sorted(shares.items(), key=lambda each: -each[1])):
        y, width = _TOP + row * _ROW, max(_BAR * share / max(shares.values()), 1)
        colour = "#0f766e" if who == "toolq" else "#a8b1bd"
        parts += [
            f'<text y="{y + 13}">{who}</text>',
            f'<rect x="{_LABEL}" y="{y}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>',
            f'<text x="{_LABEL + width + 6:.0f}" y="{y + 13}">{share:.0%}</text>',
        ]
    return "".join(parts), _TOP + len(shares) * _ROW + _MARGIN


def draw(speeds: dict[str, dict[str, float]]) -> str:
    panels, columns = "", [4, 4]  # how far down each is filled
    for title, speed in speeds.items():
        (panel, height), column = _panel(title, speed), columns.index(min(columns))
        panels += f'<g transform="translate({_MARGIN + column * _PANEL} {columns[column]})">{panel}</g>\n'
        columns[column] += height
    text = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    size = f'width="{2 * _PANEL + _MARGIN}" height="{max(columns)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {text}>\n'
        f'<rect {size} rx="6" fill="#fff"/>\n{panels}</svg>\n'
    )
