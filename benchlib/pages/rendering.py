"""An executed notebook as HTML and as markdown, through nbconvert and the templates beside this file."""

import base64
import html
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self
from urllib.parse import quote

from nbconvert import TemplateExporter
from nbformat import NotebookNode

from benchlib.pages.chart_style import NARROW_SVG, with_dark_scheme
from benchlib.pages.page import TEMPLATES, template
from benchlib.pages.privacy import Scrub
from benchlib.pages.text import TABLE_WIDTHS, code_block, escape_html, escape_markdown, markdown_to_html

_IMAGE_ENDINGS = {"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpg"}
_HEADING = re.compile(r"<h([123])>(.*?)</h\1>", re.DOTALL)


@dataclass
class Images:
    """A page's pictures: inside its HTML, and in `folder` for its markdown, since GitHub shows no others."""

    folder: str
    scrub: Scrub
    files: dict[str, bytes] = field(default_factory=dict)

    def __deepcopy__(self, memo: object) -> Self:
        # nbconvert copies its resources, and a copy would keep the files to itself.
        return self

    def as_html(self, data: dict[str, str]) -> str:
        kind, content, description = self._read(data)
        image = f'<img alt="{escape_html(description)}" src="{_address(kind, content)}">'
        if NARROW_SVG in data:
            narrow = _address(kind, self.scrub(data[NARROW_SVG]).encode())
            image = f'<picture><source media="(max-width: 760px)" srcset="{narrow}">{image}</picture>'
        return f"<figure>{image}</figure>"

    def as_markdown(self, data: dict[str, str]) -> str:
        kind, content, description = self._read(data)
        name = f"{self.folder}/chart-{len(self.files) + 1}.{_IMAGE_ENDINGS[kind]}"
        self.files[name] = content
        return f"![{escape_markdown(description)}]({quote(name)})"

    def _read(self, data: dict[str, str]) -> tuple[str, bytes, str]:
        kind = next(kind for kind in _IMAGE_ENDINGS if kind in data)
        content = self.scrub(data[kind]).encode() if kind == "image/svg+xml" else base64.b64decode(data[kind])
        return kind, content, self.scrub(data.get("text/plain", "Chart"))


def _address(kind: str, content: bytes) -> str:
    if kind == "image/svg+xml":
        content = with_dark_scheme(content.decode()).encode()
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def to_html(notebook: NotebookNode, images: Images) -> str:
    """The page's body."""
    return _export(notebook, "cells.html.j2", images)


def to_markdown(notebook: NotebookNode, images: Images) -> str:
    return _export(notebook, "cells.md.j2", images).strip() + "\n"


def whole_page(body: str) -> str:
    """A body as one self-contained file, with a table of contents."""
    headings: list[dict[str, str]] = []

    def anchored(found: re.Match[str]) -> str:
        level, text = found[1], html.unescape(re.sub("<[^>]*>", "", found[2]))
        # As GitHub names a heading, so that one link works in both forms.
        anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        if any(heading["anchor"] == anchor for heading in headings):
            anchor += f"-{len(headings)}"
        headings.append({"level": level, "text": text, "anchor": anchor})
        return f'<h{level} id="{anchor}">{found[2]}</h{level}>'

    body = _HEADING.sub(anchored, body)
    return template("page.html.j2").render(body=body, headings=headings, widths=TABLE_WIDTHS)


def _export(notebook: NotebookNode, name: str, images: Images) -> str:
    resources: dict[str, Any] = {"images": images, "image_types": list(_IMAGE_ENDINGS)}
    text: str = _exporter(name).from_notebook_node(notebook, resources)[0]
    return text


@cache
def _exporter(name: str) -> TemplateExporter:
    return TemplateExporter(
        raw_template=(TEMPLATES / name).read_text(encoding="utf-8"),
        default_preprocessors=[],
        filters={
            "own_markdown": lambda source: markdown_to_html(source, allow_html=True),
            "code_block": code_block,
        },
    )
