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
    "frames.call_details": ["call_texts", "token_prices"],
    "gating.causes": ["arm_builds", "file_budgets"],
    "gating.estimator": ["estimates"],
    "gating.pairs": ["pairs"],
    "frames.replays": ["sent_files"],
    "gating.comparison": ["changes", "metrics_to_compare"],
    "gating.evidence": ["Evidence"],
    "gating.verdict": ["gate", "under_study"],
    "frames.load": ["load"],
    "frames.results": ["csv_text"],
    "frames.runs": ["load_run"],
    "system.errors": ["BenchlibError"],
    "study.loading": ["load_study"],
    "system.resources": ["find", "find_run"],
    "study.run_folder": ["Run"],
    "study.records": ["BuildRecord", "TreeRecord"],

    # Numbers, text, tables and charts.
    "frames": ["numbers"],
    "frames.metrics": ["format_of", "metric_columns", "metric_named"],
    "pages": ["failure_text", "findings", "method", "run_tables"],
    "pages.change_chart": ["change_chart"],
    "pages.chart_style": ["BASELINE_COLOUR", "INK", "PALETTE", "WIDTH"],
    "pages.charts": ["arm_colours", "by_arm", "figure"],
    "pages.labels": ["LABELS", "in_units", "label"],
    "pages.cells": ["include"],
    "pages.privacy": ["is_local", "unquotable", "with_queries"],
    "pages.tables": ["table"],
    "pages.text": [
        "badge", "bullets", "callout", "code", "code_block", "commit_link", "details", "join", "link",
        "note", "phrase", "say", "stack", "trial_link", "two_lines",
    ],
    "pages.timelines": ["timeline", "timelines"],

    # Recall on mined questions and on questions from history.
    "frames.history_scores": ["BUDGETS", "history_scores", "language_labels"],
    "pages.answer_key": ["answer_key", "uncut_recalls"],
    "gating.recall": ["answered_by_all", "clustered_mean", "mean_recall", "paired_leads"],
    "frames.lines": ["line_ranges", "with_source"],
    "gating.blind_spots": ["blind_spots"],
    "study.answer_keys": ["HISTORY_BUDGET"],
    "tasks.commit_mining": ["PROSE_PATH", "TEST_PATH"],
    "tasks.follow_up": ["MAX_READ_LINES", "MAX_SOURCE_SHARE"],
    "study.presets": ["BASELINES"],
    "study.probe_rules": ["NOT_OFFERED", "probing_of"],

    # The language benchmark.
    "frames.grades": ["agreement", "confidence_against_grade", "points", "score_basis", "failures_frame"],
    "frames.slots": ["slots"],
    "study.runner_table": ["RUNNERS"],
    "pages.languages_pages": ["language_arms", "listed_languages", "version"],
    "study.grade_records": ["INDEX_CAUSES", "UNDETERMINED", "FailureRecord"],
    "study.languages": ["CONFIDENCE_WEIGHTS", "known_languages"],

    # Grading by a person.
    "grading.person": ["review_table"],
    "grading.review": ["ReviewPanel"],

    # Playing trials.
    "running.language_block": ["index", "measure", "retries_due"],
    "running.bench": ["Bench"],
    "running.order": ["turns"],
}  # fmt: skip
_MODULES = {name: f"benchlib.{module}" for module, names in _NAMES.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'benchlib.notebook' has no attribute {name!r}")
    if name == "load":
        # A notebook that loads results may chart them, and this module makes plain altair work offline.
        resolve_name("benchlib.pages.charts")
    return resolve_name(f"{_MODULES[name]}.{name}")


def __dir__() -> list[str]:
    return __all__
