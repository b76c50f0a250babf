"""Altair charts as SVG, in one style, drawn with no browser and no network.

Importing this module makes plain altair charts display in the same way, where they would fetch a script.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import altair as alt
import vl_convert

from benchlib.pages import chart_style as style
from benchlib.pages.chart_style import Specification

_LEAST_PLOT_WIDTH = 100


@dataclass(frozen=True)
class Figure:
    """A drawn chart. `description` is its alternative text."""

    svg: str
    description: str
    # The same chart, laid out for a phone.
    narrow_svg: str

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"image/svg+xml": self.svg, style.NARROW_SVG: self.narrow_svg}

    def __repr__(self) -> str:
        return self.description


def figure(chart: alt.TopLevelMixin, description: str) -> Figure:
    """Any altair chart in the reports' style. Aggregate first: every mark adds to the page."""
    with alt.data_transformers.enable("default", max_rows=None):
        return _figure(chart.to_dict(validate=False), description)


def _figure(specification: Specification, description: str) -> Figure:
    own = {key: value for key, value in specification.get("config", {}).items() if key != "view"}
    specification = style.styled(specification | {"config": style.STYLE}, own)
    svg = _drawn(specification)
    return Figure(
        svg, description, svg if _width(svg) <= style.NARROW_WIDTH else _drawn_narrow(specification)
    )


def arm_colours(arms: Iterable[str], baseline: str | None = None) -> dict[str, str]:
    """Grey for the baseline. Given all the study's arms, in order, each keeps its colour throughout."""
    names = list(arms)
    others = [name for name in names if name != baseline]
    colours = {name: style.PALETTE[index % len(style.PALETTE)] for index, name in enumerate(others)}
    return {name: colours.get(name, style.BASELINE_COLOUR) for name in names}


def by_arm(colours: dict[str, str], field: str = "arm", legend: bool = True) -> alt.Color:
    """The colour channel for `arm_colours`: `chart.encode(color=by_arm(colours))`."""
    channel = alt.Color(f"{field}:N", title=None).scale(domain=list(colours), range=list(colours.values()))
    return channel if legend else channel.legend(None)


def _drawn(specification: Specification) -> str:
    return vl_convert.vegalite_to_svg(specification, allowed_base_urls=[])


def _drawn_narrow(specification: Specification) -> str:
    """How much room the labels take is known only once they are drawn, so the plot shrinks until all fits."""
    plot_width = style.WIDEST_NARROW_PLOT
    for _ in range(3):
        svg = _drawn(style.narrowed(specification, plot_width))
        if (excess := _width(svg) - style.NARROW_WIDTH) <= 0 or plot_width == _LEAST_PLOT_WIDTH:
            break
        plot_width = max(plot_width - excess - 10, _LEAST_PLOT_WIDTH)
    return svg


def _width(svg: str) -> int:
    return int(re.findall(r'width="(\d+)', svg[:1000])[0])


def _rendered(specification: Specification, **_: object) -> dict[str, str]:
    return _figure(specification, "Chart")._repr_mimebundle_() | {"text/plain": "Chart"}


alt.renderers.register("benchlib", _rendered)
alt.renderers.enable("benchlib")
