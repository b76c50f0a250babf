"""Altair charts as SVG, in one style, drawn with no browser and no network."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import altair as alt
import vl_convert

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c6d31")
BASELINE_COLOUR = "#7d8590"
INK, FAINT = "#1f2328", "#e4e7eb"
WIDTH = 620

_FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_LABELS = {"labelFontSize": 12, "titleFontSize": 12, "labelColor": INK, "titleColor": "#59636e"}
_STYLE: dict[str, Any] = {
    "font": _FONT,
    "background": "white",
    "padding": 8,
    "view": {"stroke": None, "continuousWidth": WIDTH, "continuousHeight": 260},
    "axis": {**_LABELS, "titleFontWeight": "normal", "gridColor": FAINT, "domain": False, "ticks": False}
    | {"labelFlush": False, "labelPadding": 6, "labelLimit": 300, "titlePadding": 8},
    "legend": {**_LABELS, "orient": "top", "labelLimit": 240, "symbolOpacity": 1},
    "header": {**_LABELS, "labelFontWeight": "bold", "labelLimit": 400},
    "title": {"anchor": "start", "fontSize": 13, "color": INK, "subtitleColor": "#59636e", "offset": 8},
    "range": {"category": list(PALETTE)},
    "mark": {"color": PALETTE[0], "aria": False},
}


@dataclass(frozen=True)
class Figure:
    """A drawn chart. `description` is what a reader gets who cannot see it."""

    svg: str
    description: str

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"image/svg+xml": self.svg}

    def __repr__(self) -> str:
        return self.description


def figure(chart: alt.TopLevelMixin, description: str) -> Figure:
    """Any altair chart in the reports' style. Aggregate first: every mark adds to the page."""
    with alt.data_transformers.enable("default", max_rows=None):
        specification = chart.to_dict(validate=False)
    own = {key: value for key, value in specification.get("config", {}).items() if key != "view"}
    specification["config"] = _STYLE | {key: _merged(_STYLE.get(key), value) for key, value in own.items()}
    return Figure(vl_convert.vegalite_to_svg(specification, allowed_base_urls=[]), description)


def arm_colours(arms: Iterable[str], baseline: str | None = None) -> dict[str, str]:
    """Grey for the baseline. Given all the study's arms, in order, each keeps its colour throughout."""
    names = list(arms)
    others = [name for name in names if name != baseline]
    colours = {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(others)}
    return {name: colours.get(name, BASELINE_COLOUR) for name in names}


def by_arm(colours: dict[str, str], field: str = "arm", legend: bool = True) -> alt.Color:
    """The colour channel for `arm_colours`: `chart.encode(color=by_arm(colours))`."""
    channel = alt.Color(f"{field}:N", title=None).scale(domain=list(colours), range=list(colours.values()))
    return channel if legend else channel.legend(None)


def _merged(ours: Any, theirs: Any) -> Any:
    return ours | theirs if isinstance(ours, dict) and isinstance(theirs, dict) else theirs
