"""The SSE figures as an SVG bar chart."""

from .contestants import FLOOR, OURS

TITLES = {"backlog": "Backlog", "bulk": "Bulk", "live": "Live", "tls": "Backlog over TLS"}
COLOURS = {OURS: "#0b6bcb", FLOOR: "#d5d9de"}


def svg(means):
    shapes = ['<text x="16" y="28" font-size="15">CPU µs per SSE event (shorter is better)</text>']
    for panel, (delivery, times) in enumerate(means.items()):
        left, top = 16 + 420 * (panel % 2), 62 + 165 * (panel // 2)
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{TITLES[delivery]}</text>')
        for row, name in enumerate(sorted(times, key=times.get)):
            y, width = top + 10 + 21 * row, 190 * times[name] / max(times.values())
            shapes += [
                f'<text x="{left + 160}" y="{y + 12}" text-anchor="end">{name}</text>',
                f'<rect x="{left + 168}" y="{y}" width="{width:.1f}" height="15" '
                f'fill="{COLOURS.get(name, "#8a939d")}"/>',
                f'<text x="{left + 174 + width:.1f}" y="{y + 12}">{times[name]:.2f}</text>',
            ]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="860" height="380" font-size="12" '
        'font-family="sans-serif" fill="#1c2024">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
