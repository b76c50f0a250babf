"""Everything that the shipped notebooks import from benchlib. Import from here in your own notebooks too.

The arithmetic belongs in a notebook's cells, as polars expressions. This module has the rest: loading, the
statistics that the gate shares, and display pieces that read the same in JupyterLab, HTML and markdown.

A name is imported on first use, so a notebook that plays trials does not wait for the charting libraries.
"""

from pkgutil import resolve_name
from typing import Any

# By the module of benchlib that defines them.
_NAMES = {
    # Loading and comparing.
    "analysis.call_details": ["call_texts", "token_prices"],
    "analysis.causes": ["arm_builds", "file_budgets"],
    "analysis.estimator": ["estimates"],
    "analysis.pairs": ["pairs"],
    "analysis.replays": ["sent_files"],
    "analysis.comparison": ["changes", "metrics_to_compare"],
    "analysis.evidence": ["Evidence", "metric_columns"],
    "analysis.gate": ["gate", "under_study"],
    "analysis.loading.load": ["load"],
    "analysis.results": ["csv_text"],
    "analysis.runs": ["load_run"],
    "study.errors": ["BenchlibError"],
    "study.loading": ["load_study"],
    "study.resources": ["find_run"],
    "study.run": ["Run"],

    # Numbers, text, tables and charts.
    "analysis": ["numbers"],
    "analysis.metrics": ["format_of", "metric_named"],
    "reporting": ["failure_text", "findings", "method", "run_tables"],
    "reporting.change_chart": ["change_chart"],
    "reporting.charts": ["BASELINE_COLOUR", "INK", "PALETTE", "WIDTH", "arm_colours", "by_arm", "figure"],
    "reporting.labels": ["LABELS", "in_units", "label"],
    "reporting.including": ["include"],
    "reporting.privacy": ["with_queries"],
    "reporting.tables": ["table"],
    "reporting.text": [
        "badge", "bullets", "callout", "code", "code_block", "details", "join", "link", "note", "phrase",
        "say", "stack", "trial_link", "two_lines",
    ],
    "reporting.timelines": ["timeline", "timelines"],

    # Recall on mined questions and on questions from history.
    "analysis.history": ["BUDGETS", "history_scores", "language_labels"],
    "analysis.recall": ["answered_by_all", "clustered_mean", "mean_recall", "paired_leads"],
    "study.presets": ["BASELINES"],
    "study.probing": ["NOT_OFFERED", "probing_of"],

    # The language benchmark.
    "analysis.grades": ["agreement", "confidence_against_grade", "points", "score_basis"],
    "analysis.failures": ["failures_frame"],
    "analysis.slots": ["slots"],
    "study.runners": ["RUNNERS"],
    "reporting.languages_pages": ["language_arms", "listed_languages", "version"],
    "study.failures": ["INDEX_CAUSES", "UNDETERMINED"],
    "study.languages": ["CONFIDENCE_WEIGHTS", "known_languages"],

    # Grading by a person.
    "grading.person": ["review_table"],
    "reporting.review": ["ReviewPanel"],

    # Playing trials.
    "execution.language": ["index", "measure", "retries_due"],
    "execution.trials": ["Bench"],
}  # fmt: skip
_MODULES = {name: f"benchlib.{module}" for module, names in _NAMES.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'benchlib.notebook' has no attribute {name!r}")
    if name == "load":
        # A notebook that loads results may chart them, and this module makes plain altair work offline.
        resolve_name("benchlib.reporting.charts")
    return resolve_name(f"{_MODULES[name]}.{name}")


def __dir__() -> list[str]:
    return __all__
