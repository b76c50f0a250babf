"""The gate: the verdict of each bar and each built-in check, and of all of them together."""

import html
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from benchlib.frames.numbers import dollars, plural
from benchlib.gating.bar_mistakes import check_bars, column_of
from benchlib.gating.checks import run_checks
from benchlib.gating.checks.arms import Acceptance
from benchlib.gating.checks.gaps import notes
from benchlib.gating.deliveries import by_answer_file, with_lines_compared
from benchlib.gating.estimator import estimate
from benchlib.gating.evidence import Evidence
from benchlib.gating.held_back import held_back_gain
from benchlib.gating.pairs import flat, pairs_of
from benchlib.gating.rules import Case, Ruling, Verdict, judge, listing, with_room_for_recall
from benchlib.study.bars import Bar
from benchlib.study.loading import load_study
from benchlib.study.run_folder import Run
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError, suggest

if TYPE_CHECKING:
    from benchlib.frames.results import Results

GateVerdict = Literal["pass", "fail", "inconclusive"]
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
# Someone may allow twice or three times as slow, but 5 is likely meant as 5%.
_DOUBTFUL_MARGIN = 5
LOOK = "This is a look at some of the questions, and not a verdict. For one, run again without --lost."
# The `rule` of a built-in check's result.
BUILT_IN = "built-in"


@dataclass(frozen=True)
class BarResult:
    """The verdict of one bar, or of one built-in check."""

    name: str
    verdict: Verdict
    reason: str
    metric: str
    rule: str
    arm: str
    hard: bool
    # The trials that decided it, or the missing ones that keep it undecided.
    trials: list[str]
    # It is undecided because of noise, so more rounds could decide it.
    noisy: bool
    # About how many more trials would decide it, and their cost; None if it is decided, or that is unknown.
    more_runs: int | None
    more_cost_usd: float | None
    # For an `every` bar that no trial missed: the exact 95% bound on how often one would.
    miss_rate_at_most: float | None
    caveats: list[str]
    # Part of a response that shows the fault. It may quote source, so summaries for sharing leave it out.
    example: str | None = None

    @property
    def title(self) -> str:
        return f"{self.name} (hard)" if self.hard else self.name


@dataclass(frozen=True, repr=False)
class Gate:
    verdict: GateVerdict
    reason: str
    bars: list[BarResult]
    # The built-in checks that apply to these results. They hold whatever the bars are.
    checks: list[BarResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def failed_checks(self) -> list[BarResult]:
        """The checks that keep the gate from passing."""
        return [check for check in self.checks if check.verdict in ("fail", "inconclusive")]

    @property
    def all(self) -> list[BarResult]:
        """What a reader needs: the checks that did not pass, and then every bar."""
        return [*self.failed_checks, *self.bars]

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def caveats(self) -> list[str]:
        own = (caveat for each in (*self.checks, *self.bars) for caveat in each.caveats)
        return list(dict.fromkeys([*self.notes, *own]))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def table(self) -> pl.DataFrame:
        """One row for each bar, and then one for each check that did not pass."""
        rows = [(bar.name, bar.verdict, bar.hard, bar.reason) for bar in (*self.bars, *self.failed_checks)]
        columns = {"bar": pl.String, "verdict": pl.String, "hard": pl.Boolean, "reason": pl.String}
        return pl.DataFrame(rows, schema=columns, orient="row")

    def __repr__(self) -> str:
        bars = [
            f"{bar.verdict.upper()}: {bar.title}\n"
            + indent(f"{bar.reason}\n{bar.example or ''}".strip(), "    ")
            for bar in self.all
        ]
        return "\n".join([*bars, *(f"Note: {caveat}" for caveat in self.caveats), self.reason])

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{_text(cell)}</{tag}>' for cell in cells)
                + "</tr>"
            )

        rows = "".join(row("td", bar.title, bar.verdict, bar.reason) for bar in self.all)
        table = f"<table>{row('th', 'Bar', 'Verdict', 'Reason')}{rows}</table>" if rows else ""
        notes = "".join(f"<p><small>{_text(caveat)}</small></p>" for caveat in self.caveats)
        return f"<p><strong>{_text(self.reason)}</strong></p>{table}{notes}"


def gate(results: "Results", study: Study | str | Path | None = None, accept: Sequence[str] = ()) -> Gate:
    """Judge `results` by the built-in checks and a study's bars: by default the run's own study.

    `accept` names checks or findings that are intended, besides those in the study's `accept`.
    """
    if isinstance(results, str | Path):
        raise BenchlibError(f"gate needs loaded results: benchlib.gate(benchlib.load({str(results)!r}))")
    path = None
    if isinstance(study, str | Path):
        path, study = Path(study), load_study(study)
    evidence = Evidence(_with_answers_of(results, study) if study else results, study)
    if evidence.study is None:
        raise BenchlibError("these results have no study, and so no bars; name a study file (--study FILE)")
    check_bars(evidence.study, path, evidence)
    _check_arms(evidence, evidence.study)
    if evidence.run and evidence.run.study.only_questions:
        return Gate("inconclusive", LOOK, [], [], [])
    bars = [_result(evidence, evidence.study, bar) for bar in evidence.study.bars]
    arms = list(dict.fromkeys(bar.arm for bar in bars)) or evidence.compared_arms or evidence.arms
    acceptance = Acceptance([*evidence.study.accept, *([accept] if isinstance(accept, str) else accept)])
    checks = [_check_result(*each) for each in run_checks(evidence, arms, acceptance)]
    bars, checks = ([_concealed(results, each) for each in group] for group in (bars, checks))
    # A check can stop the gate, but only a bar can pass it.
    stopping = [check for check in checks if check.verdict in ("fail", "inconclusive")]
    verdict = verdict_of([(each.verdict, each.hard) for each in (*stopping, *bars)])
    reason, remarks = _reason(verdict, stopping, bars), notes(evidence)
    if acceptance.used:
        reason += f" Accepted as intended: {listing(sorted(acceptance.used))}."
    if unused := [f'"{name}"' for name in acceptance.names if name not in acceptance.used]:
        remarks.append(f"Nothing was accepted as {listing(unused)}, since no finding has that name.")
    return Gate(verdict, reason, bars, checks, remarks)


def under_study(results: "Results", study: Study | str | Path) -> "Results":
    """The results as another study judges them: with its bars, its baseline and its answers."""
    study = load_study(study) if isinstance(study, str | Path) else study
    return replace(_with_answers_of(results, study), study=study)


def _with_answers_of(results: "Results", study: Study) -> "Results":
    """A run is scored again if `study` gives its questions other answers, or other generated files."""
    from benchlib.frames.runs import load_run

    if results.run is None:
        return results
    run = Run(results.run.folder, results.run.manifest.model_copy(deep=True))
    given = {name.lower(): target for name, target in study.targets.items()}
    for name, target in run.study.targets.items():
        if other := given.get(name.lower()):
            target.generated = other.generated if other.generated or other.source else target.generated
            if isinstance(target.questions, list) and isinstance(other.questions, list):
                answers = {question.id: question.answer for question in other.questions}
                for question in target.questions:
                    question.answer = answers.get(question.id, question.answer)
    if run.study.model_dump() == results.run.study.model_dump():
        return results
    scored = load_run(run)
    # Rows that the user filtered out stay out, and columns that they added stay in.
    own = results.trials.drop(set(scored.trials.columns) - {"trial"}, strict=False)
    return scored.with_trials(scored.trials.join(own, on="trial", maintain_order="left"))


def verdict_of(bars: Sequence[tuple[Verdict, bool]]) -> GateVerdict:
    """The gate's verdict, from each bar's verdict and whether the bar is hard."""
    verdicts = {verdict for verdict, _ in bars}
    if "fail" in verdicts:
        return "fail"
    if "inconclusive" in verdicts or "pass" not in verdicts or ("not measured", True) in bars:
        return "inconclusive"
    return "pass"


def _check_arms(evidence: Evidence, study: Study) -> None:
    """An arm with no trials may have crashed. But if the trials have an unknown arm too, it is misspelt."""
    present = set(evidence.trials["arm"])
    strangers = [arm for arm in evidence.arms if arm not in study.arms]
    for arm in dict.fromkeys([study.baseline_arm, *map(study.arm_judged_by, study.bars)]):
        if strangers and arm not in present:
            raise BenchlibError(
                f'the study has an arm "{arm}", and the trials have none; {suggest(arm, strangers)}'
            )


def _case(evidence: Evidence, study: Study, bar: Bar) -> Case:
    """A bar with the pairs that decide it."""
    metric, arm = evidence.metric(column_of(bar, evidence.metrics()), bar.worse), study.arm_judged_by(bar)
    pairs = pairs_of(evidence, metric, arm, compared=bar.rule != "every")
    if bar.targets is not None:
        targets = study.targets_judged_by(bar)
        if unknown := set(targets) - set(pairs["target"]):
            known = suggest(min(unknown), pairs["target"].to_list())
            raise BenchlibError(f'bar "{bar.name}": no trial has the target "{min(unknown)}"; {known}')
        pairs = pairs.filter(pl.col("target").is_in(targets))
    if bar.rule in ("median", "worst"):
        pairs = by_answer_file(evidence, pairs, metric.name)
    if bar.rule != "every":
        pairs = with_lines_compared(evidence, pairs, metric.name)
    return Case(bar, metric, arm, evidence.baseline_of(arm), pairs, evidence.alpha)


def _result(evidence: Evidence, study: Study, bar: Bar) -> BarResult:
    case = _case(evidence, study, bar)
    ruling = judge(case)
    if bar.room_for_recall and ruling.verdict in ("fail", "inconclusive") and "recall" in evidence.metrics():
        recall = _case(evidence, study, bar.model_copy(update={"metric": "recall", "worse": None}))
        ruling = with_room_for_recall(case, ruling, recall.pairs)

    reason, more_runs, more_cost = ruling.reason, None, None
    gain = held_back_gain(evidence, case.arm) if case.metric.name == "recall" else None
    if ruling.verdict == "pass" and gain and gain.is_only_on_shown:
        reason += " But the held-back questions show no clear gain."
    if ruling.verdict == "inconclusive":
        more_runs, advice = _more_runs(ruling, case, len(evidence.arms))
        trial_cost = evidence.trial_cost
        if more_runs and trial_cost is not None:
            more_cost = more_runs * trial_cost
            advice += f", for about {dollars(more_cost)}" if more_cost else ", at no cost"
        elif more_runs:
            advice += ", at a cost that these trials do not record"
        reason += f" {advice}." if advice else ""
    return BarResult(
        name=bar.name,
        verdict=ruling.verdict,
        reason=reason,
        metric=case.metric.name,
        rule=bar.rule,
        arm=case.arm,
        hard=bar.hard,
        trials=list(ruling.trials),
        noisy=ruling.noisy,
        more_runs=more_runs,
        more_cost_usd=more_cost,
        miss_rate_at_most=ruling.miss_rate_at_most,
        caveats=_caveats(ruling, case) + (_strangers(evidence, study) if case.missing else []),
    )


def _concealed(results: "Results", result: BarResult) -> BarResult:
    """A fault on a held-back question is reported, but not which question it was."""
    if results.held_back.is_empty():
        return result
    hidden = {f"{target}/{task}" for target, task in results.held_back.iter_rows()}
    return replace(
        result,
        reason=results.concealed(result.reason),
        caveats=list(map(results.concealed, result.caveats)),
        example=result.example and results.concealed(result.example),
        trials=[trial for trial in result.trials if trial.rsplit("/", 2)[0] not in hidden],
    )


def _check_result(name: str, arm: str, ruling: Ruling) -> BarResult:
    flags = " ".join(f"--accept {shlex.quote(each)}" for each in ruling.accept)
    return BarResult(
        name=name,
        verdict=ruling.verdict,
        reason=ruling.reason + (flags and f" If that is intended, add {flags}"),
        metric="",
        rule=BUILT_IN,
        arm=arm,
        hard=False,
        trials=list(ruling.trials),
        noisy=ruling.noisy,
        more_runs=None,
        more_cost_usd=None,
        miss_rate_at_most=None,
        caveats=[ruling.caveat] if ruling.caveat else [],
        example=ruling.example,
    )


def _more_runs(ruling: Ruling, case: Case, arms: int) -> tuple[int | None, str]:
    """How many more trials would decide an inconclusive bar, and a sentence that says so."""
    if not ruling.noisy:
        # A trial that ran well and gave no value would do the same again.
        lost = sum(why != "no value" for why in case.missing.values())
        return (lost, f"Deciding it takes {plural(lost, 'more run')}") if lost else (None, "")
    if ruling.needs is None:
        return None, "No practical number of runs would decide it; widen the margin, or use another rule"
    runs = ruling.needs.runs_per_arm * arms
    outcome = "give an interval" if estimate(case.pairs).estimate is None else "likely decide it"
    return runs, f"About {ruling.needs.step} ({plural(runs, 'run')}) would {outcome}"


def _caveats(ruling: Ruling, case: Case) -> list[str]:
    if ruling.verdict == "not measured":
        return []
    bar, pairs, caveats = case.bar, case.pairs, [ruling.caveat] if ruling.caveat else []
    if case.metric.scale == "ratio" and (margin := bar.margin or 0) >= _DOUBTFUL_MARGIN:
        caveats.append(
            f'The margin of "{bar.name}" allows {margin:,.0%} worse. For {margin:g}%, write {margin / 100:g}.'
        )
    if capped := list(dict.fromkeys(flat(pairs, "capped"))):
        caveats.append(
            f"Capped trials are counted, and their time and cost are lower bounds: {listing(capped)}."
        )
    skipped = pairs.filter(pl.col("skipped"), ~pl.col("applies").any().over("target"))["target"]
    if targets := list(dict.fromkeys(skipped)):
        caveats.append(f"{case.metric.label} does not apply to {listing(targets)}.")
    if "measured_value" in pairs.columns and (ties := int((pairs["value"] != pairs["measured_value"]).sum())):
        caveats.append(
            f'"{bar.name}" counts {plural(ties, "question")} as equal, since the same lines came in another '
            f"layout. Its figures leave out what that does to {case.metric.in_sentence}."
        )
    return caveats


def _strangers(evidence: Evidence, study: Study) -> list[str]:
    """Trials that seem to be missing may only be misnamed."""
    arms = [f'the arm "{arm}"' for arm in evidence.arms if arm not in study.arms]
    targets = evidence.trials["target"].unique(maintain_order=True) if study.targets else ()
    names = arms + [f'the target "{target}"' for target in targets if target not in study.targets]
    return [f"Some trials have names that the study lacks: {listing(names)}."] if names else []


def _reason(verdict: GateVerdict, checks: list[BarResult], bars: list[BarResult]) -> str:
    def named(wanted: Verdict, results: list[BarResult] = bars) -> str:
        chosen = sorted((each for each in results if each.verdict == wanted), key=lambda each: not each.hard)
        kinds = ["hard bar" if each.hard else "check" if each.rule == BUILT_IN else "bar" for each in chosen]
        return " and ".join(f'the {kind} "{each.name}"' for kind, each in zip(kinds, chosen, strict=True))

    if verdict == "fail":
        return f"The gate fails on {named('fail', [*checks, *bars])}."
    unmeasured = named("not measured") and f"{named('not measured')} could not be measured"
    if verdict == "pass":
        passed = sum(bar.verdict == "pass" for bar in bars)
        return f"The gate passes on {plural(passed, 'bar')}{unmeasured and f'; {unmeasured}'}."
    parts = (
        checks and f"the run does not pass {named('inconclusive', checks)}",
        named("inconclusive") and f"the runs do not decide {named('inconclusive')}",
        unmeasured if bars else "the study has no bars",
    )
    return f"The gate is inconclusive: {'; '.join(str(part) for part in parts if part)}."


def _text(text: str) -> str:
    # Jupyter would set what lies between two dollar signs as mathematics.
    return html.escape(text).replace("$", "<span>$</span>")
