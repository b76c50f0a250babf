"""Everything that the shipped notebooks import from benchlib. Import from here in your own notebooks too.

The arithmetic belongs in a notebook's cells, as polars expressions. This module has the rest: loading, the
statistics that the gate shares, and display pieces that read the same in JupyterLab, HTML and markdown.
"""

# ruff: noqa: F401
from benchlib.analysis import numbers
from benchlib.analysis.comparison import changes
from benchlib.analysis.evidence import Evidence
from benchlib.analysis.gate import gate
from benchlib.analysis.loading.load import load
from benchlib.analysis.metrics import format_of
from benchlib.reporting.change_chart import change_chart
from benchlib.reporting.charts import arm_colours, by_arm, figure
from benchlib.reporting.labels import LABELS, label
from benchlib.reporting.tables import table
from benchlib.reporting.text import (
    badge,
    bullets,
    callout,
    code,
    code_block,
    details,
    join,
    link,
    note,
    phrase,
    say,
    stack,
    trial_link,
)
from benchlib.study.errors import BenchlibError
