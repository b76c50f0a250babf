"""What a report is made of: one or more notebooks, each exported as a page."""

from dataclasses import dataclass, field
from pathlib import Path

import jinja2

TEMPLATES = Path(__file__).parent / "templates"
template = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
).get_template


@dataclass(frozen=True)
class Page:
    """One notebook, executed and written as `<name>.html` and `<name>.md`."""

    # A name such as "report_ab", found in `notebooks/`; or the file of a user's own notebook.
    notebook: str | Path
    # Its path under the reports' folder, with no ending: "report", "v1.6.1/go".
    name: str = "report"
    # Given to the notebook, beside `run`.
    parameters: dict[str, object] = field(default_factory=dict)
    # The targets whose trials may be shown as timelines, if the page links to them; None is all.
    targets: tuple[str, ...] | None = None
    # Internal analysis, which a public report leaves out.
    private: bool = False
