"""The number formats, under the name by which the first release's notebooks import them."""

from benchlib.analysis.metrics import format_of as format_of
from benchlib.analysis.numbers import *  # noqa: F403
