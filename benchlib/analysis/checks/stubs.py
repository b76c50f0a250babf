"""An answer file that a build still names but barely sends, which counts as delivered on other metrics."""

from benchlib.analysis.checks.arms import ArmPair
from benchlib.analysis.deliveries import by_answer_file
from benchlib.analysis.metrics import metric_named
from benchlib.analysis.rules import Ruling, listing
from benchlib.analysis.samples import values
from benchlib.analysis.sections import STUB_FRACTION, STUB_LINES


def answers_are_no_stubs(pair: ArmPair) -> Ruling | None:
    """A study with its own bar on an answer's lines has said how much trimming it accepts."""
    evidence = pair.evidence
    has_own_bar = evidence.study and any(
        bar.metric in ("answer_lines", "recall") for bar in evidence.study.bars
    )
    if has_own_bar or not (pair.are_builds and evidence.replayed):
        return None
    sample = by_answer_file(evidence, evidence.sample(metric_named("answer_lines"), pair.arm))
    written = [task for task in sample.pairs if task.answer_file and not task.mined]
    stubs, trials = [], []
    for task in written:
        before, after = min(values(task.baseline)), max(values(task.new))
        if 0 < after <= STUB_LINES and after < STUB_FRACTION * before:
            stubs.append(f"{after:.0f} against {before:,.0f} of {task.answer_file} for {task.label}")
            trials += [run.trial for run in task.new]
    if stubs:
        which = listing(stubs, "; ")
        reason = f"{pair.arm} sends far fewer lines of an answer file than {pair.baseline}: {which}."
        return Ruling("fail", reason, list(dict.fromkeys(trials)))
    return Ruling("pass", f"{pair.arm} cuts no answer file down to a stub.") if written else None
