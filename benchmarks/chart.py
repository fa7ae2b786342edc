"""The live figures as an SVG bar chart."""

from html import escape

_LONGEST_BAR = 380
_ROW_HEIGHT = 66


def svg(rows):
    """Each row is `(work, peer, our time, theirs, ratio)`."""
    scale = _LONGEST_BAR / max(time for row in rows for time in row[2:4])
    shapes = ['<text x="16" y="28" font-size="15">CPU µs per live event (shorter is better)</text>']
    for number, (work, peer, ours, theirs, _) in enumerate(rows):
        top = 58 + _ROW_HEIGHT * number
        shapes.append(f'<text x="16" y="{top}" font-weight="bold">{_label(work)}</text>')
        bars = (("syncstream", ours, "#0b6bcb", top + 7), (peer, theirs, "#8a939d", top + 26))
        for name, time, colour, y in bars:
            width = time * scale
            shapes += [
                f'<text x="262" y="{y + 12}" text-anchor="end">{_label(name)}</text>',
                f'<rect x="270" y="{y}" width="{width:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{276 + width:.1f}" y="{y + 12}">{time:.1f}</text>',
            ]
    height = 50 + _ROW_HEIGHT * len(rows)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-size="12" '
        'font-family="sans-serif" fill="#1c2024">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _label(markdown):
    return escape(markdown.replace("`", ""))
