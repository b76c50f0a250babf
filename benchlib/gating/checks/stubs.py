"""An answer file that a build still names but barely sends, which counts as delivered on other metrics."""

import polars as pl

from benchlib.frames.metrics import metric_named
from benchlib.frames.sections import STUB_FRACTION, STUB_LINES
from benchlib.gating.checks.arms import ArmPair
from benchlib.gating.deliveries import by_answer_file
from benchlib.gating.pairs import LABEL, complete, pairs_of
from benchlib.gating.rules import Ruling, listing, trials_of


def answers_are_no_stubs(pair: ArmPair) -> Ruling | None:
    """A study with its own bar on an answer's lines has said how much trimming it accepts."""
    evidence = pair.evidence
    has_own_bar = evidence.study and any(
        bar.metric in ("answer_lines", "recall") for bar in evidence.study.bars
    )
    if has_own_bar or not (pair.are_builds and evidence.replayed):
        return None
    pairs = by_answer_file(
        evidence, pairs_of(evidence, metric_named("answer_lines"), pair.arm), "answer_lines"
    )
    written = complete(pairs).drop_nulls("answer_file").filter(mined=False)
    before, after = pl.col("baseline_values").list.min(), pl.col("values").list.max()
    stubs = written.filter(after > 0, after <= STUB_LINES, after < STUB_FRACTION * before)
    if stubs.is_empty():
        return Ruling("pass", f"{pair.arm} cuts no answer file down to a stub.") if written.height else None
    found = [
        f"{lines:.0f} against {usual:,.0f} of {file} for {label}"
        for lines, usual, file, label in stubs.select(after, before, "answer_file", LABEL).iter_rows()
    ]
    reason = (
        f"{pair.arm} sends far fewer lines of an answer file than {pair.baseline}: {listing(found, '; ')}."
    )
    return Ruling("fail", reason, trials_of(stubs))
