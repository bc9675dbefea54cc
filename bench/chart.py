"""CPU a request as bars, one panel a workload."""

ROW, LEFT, LONGEST = 20, 130, 440


def draw(cpu, loads, names):
    parts, y = [], 8
    for load in loads:
        y += ROW
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{load}: CPU a request</text>')
        for name in names:
            y += ROW
            width = max(1, cpu[load, name] / max(cpu[load, each] for each in names) * LONGEST)
            fill = "#1f6feb" if "runbrake" in name else "#8c959f"
            parts.append(f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y - 12}" width="{width:.0f}" height="15" fill="{fill}"/>')
            parts.append(f'<text x="{LEFT + width + 6:.0f}" y="{y}">{cpu[load, name]:.2f} ms</text>')
        y += ROW // 2
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{y + 8}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
