"""How charts look: their colours and type, their layout on a phone, and their dark colour scheme."""

import textwrap
from typing import Any

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c6d31")
BASELINE_COLOUR = "#7d8590"
INK, SOFT, FAINT = "#1f2328", "#59636e", "#e4e7eb"
WIDTH = 620

_FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_LABELS = {"labelFontSize": 12, "titleFontSize": 12, "labelColor": INK, "titleColor": SOFT}
STYLE: dict[str, Any] = {
    "font": _FONT,
    "background": "white",
    "padding": 8,
    "view": {"stroke": None, "continuousWidth": WIDTH, "continuousHeight": 260},
    "axis": {**_LABELS, "titleFontWeight": "normal", "gridColor": FAINT, "domain": False, "ticks": False}
    | {"labelFlush": False, "labelPadding": 6, "labelLimit": 300, "titlePadding": 8},
    "axisX": {"labelSeparation": 8},
    "legend": {**_LABELS, "orient": "top", "labelLimit": 240, "symbolOpacity": 1},
    "header": {**_LABELS, "labelFontWeight": "bold", "labelLimit": 400},
    "title": {"anchor": "start", "fontSize": 13, "color": INK, "subtitleColor": SOFT, "offset": 8},
    "range": {"category": list(PALETTE)},
    "mark": {"color": PALETTE[0], "aria": False},
    "text": {"fontSize": 12},
}

# The key under which a notebook's output carries the phone's copy of a chart.
NARROW_SVG = "application/x-benchlib-narrow-svg"
# A phone shows about 360 pixels, so at this width 12-pixel text is still shown at more than 10.
NARROW_WIDTH = 410
WIDEST_NARROW_PLOT = 310
_LINE_CHARS = 52
_NARROW_STYLE = {
    "axis": {"labelLimit": 130},
    "axisQuantitative": {"labelOverlap": "greedy"},
    "legend": {"columns": 2, "labelLimit": 130},
    "header": {"labelLimit": 300},
}
# Altair's own style has the last three.
_DARK = {"white": "#0d1117", INK: "#e6edf3", SOFT: "#9ea7b3", FAINT: "#30363d"}
_DARK |= {"#000": "#e6edf3", "black": "#e6edf3", "#ddd": "#30363d"}

Specification = dict[str, Any]


def styled(chart: Specification, style: dict[str, Any]) -> Specification:
    """`chart` with these settings added to its `config`, where they replace its own."""
    config = dict(chart.get("config", {}))
    for key, value in style.items():
        own = config.get(key)
        config[key] = own | value if isinstance(own, dict) and isinstance(value, dict) else value
    return chart | {"config": config}


def narrowed(chart: Specification, plot_width: int) -> Specification:
    """For a phone: panels one under another, each plot at most `plot_width` wide, and titles wrapped."""
    return styled(_narrowed(chart, plot_width), _NARROW_STYLE | {"view": {"continuousWidth": plot_width}})


def with_dark_scheme(svg: str) -> str:
    """The chart with a style sheet that swaps its neutral colours when the reader's scheme is dark."""
    rules = "".join(
        f'[{paint}="{light}"]{{{paint}:{dark}}}'
        for light, dark in _DARK.items()
        for paint in ("fill", "stroke")
    )
    if 'class="marks"' not in svg:
        # Not drawn by Vega, so its colours are unknown.
        return svg
    return svg.replace("</svg>", f"<style>@media (prefers-color-scheme: dark){{{rules}}}</style></svg>")


def _narrowed(part: Any, plot_width: int) -> Any:
    if isinstance(part, list):
        return [_narrowed(item, plot_width) for item in part]
    if not isinstance(part, dict):
        return part
    narrow = {}
    for key, value in part.items():
        if key in ("datasets", "data", "config"):
            narrow[key] = value
        elif key == "width" and isinstance(value, int | float):
            narrow[key] = min(value, plot_width)
        elif key == "width" and isinstance(value, dict) and "step" in value:
            narrow[key] = value | {"step": value["step"] * plot_width / WIDEST_NARROW_PLOT}
        elif key in ("title", "subtitle", "text") and isinstance(value, str) and len(value) > _LINE_CHARS:
            narrow[key] = textwrap.wrap(value, _LINE_CHARS)
        elif key == "columns":
            narrow[key] = min(value, 2)
        elif key == "labels" and value is False:
            # A panel that shared its neighbour's labels now needs its own.
            continue
        else:
            turned = (
                "row" if key == "column" and "row" not in part else "vconcat" if key == "hconcat" else key
            )
            narrow[turned] = _narrowed(value, plot_width)
    return narrow
