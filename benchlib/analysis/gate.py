"""The gate: each bar's verdict with its reason, and the verdict of all of them together."""

import html
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.evidence import Evidence, metric_columns
from benchlib.analysis.metrics import Metric, metric_named
from benchlib.analysis.numbers import dollars, plural
from benchlib.analysis.rules import Ruling, Verdict, judge, listing
from benchlib.analysis.samples import Sample
from benchlib.parsers.tables import column_name
from benchlib.study.bars import Bar
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.loading import load_study
from benchlib.study.schema import Study
from benchlib.study.settings import where

if TYPE_CHECKING:
    from benchlib.analysis.results import Results

GateVerdict = Literal["pass", "fail", "inconclusive"]
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
# Someone may allow twice or three times as slow, but 5 is likely meant as 5%.
_DOUBTFUL_MARGIN = 5


@dataclass(frozen=True)
class BarResult:
    name: str
    verdict: Verdict
    reason: str
    metric: str
    rule: str
    arm: str
    hard: bool
    # The trials that decided it; or those whose lack keeps it open.
    trials: list[str]
    # Noise is what leaves it open, so more rounds could decide it.
    noisy: bool
    # About how many more trials would decide it, and their cost; None if it is decided, or that is unknown.
    more_runs: int | None
    more_cost_usd: float | None
    # For an `every` bar that no trial missed: the exact 95% bound on how often one would.
    miss_rate_at_most: float | None
    caveats: list[str]

    @property
    def title(self) -> str:
        return f"{self.name} (hard)" if self.hard else self.name


@dataclass(frozen=True, repr=False)
class Gate:
    verdict: GateVerdict
    reason: str
    bars: list[BarResult]

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for bar in self.bars for caveat in bar.caveats))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def table(self) -> pl.DataFrame:
        """One row for each bar."""
        rows = [(bar.name, bar.verdict, bar.hard, bar.reason) for bar in self.bars]
        columns = {"bar": pl.String, "verdict": pl.String, "hard": pl.Boolean, "reason": pl.String}
        return pl.DataFrame(rows, schema=columns, orient="row")

    def __repr__(self) -> str:
        bars = [f"{bar.verdict.upper()}: {bar.title}\n    {bar.reason}" for bar in self.bars]
        return "\n".join([*bars, *(f"Note: {caveat}" for caveat in self.caveats), self.reason])

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{_text(cell)}</{tag}>' for cell in cells)
                + "</tr>"
            )

        rows = "".join(row("td", bar.title, bar.verdict, bar.reason) for bar in self.bars)
        table = f"<table>{row('th', 'Bar', 'Verdict', 'Reason')}{rows}</table>" if rows else ""
        notes = "".join(f"<p><small>{_text(caveat)}</small></p>" for caveat in self.caveats)
        return f"<p><strong>{_text(self.reason)}</strong></p>{table}{notes}"


def gate(results: "Results", study: Study | str | Path | None = None) -> Gate:
    """Judge `results` by a study's bars: by default those of the run's own study."""
    if isinstance(results, str | Path):
        raise BenchlibError(f"gate needs loaded results: benchlib.gate(benchlib.load({str(results)!r}))")
    path = None
    if isinstance(study, str | Path):
        path, study = Path(study), load_study(study)
    evidence = Evidence(results, study)
    if evidence.study is None:
        raise BenchlibError("these results have no study, and so no bars; name a study file (--study FILE)")
    check_bars(evidence.study, path, evidence)
    _check_arms(evidence, evidence.study)
    bars = [_result(evidence, evidence.study, bar) for bar in evidence.study.bars]
    verdict = verdict_of([(bar.verdict, bar.hard) for bar in bars])
    return Gate(verdict, _reason(verdict, bars), bars)


def check_bars(study: Study, path: Path | None = None, evidence: Evidence | None = None) -> None:
    """Refuse a bar that no trials could decide: by default those of a run that is yet to be made."""
    metrics = evidence.metrics() if evidence else metric_columns(schema.dtypes("trials"))
    for place, bar in enumerate(study.bars):
        metric = metric_named(_column(bar, metrics), bar.worse)
        if metric.name not in metrics:
            problem = f'"{bar.metric}" is not a metric; {suggest(bar.metric, metrics)}'
        elif mistake := _percent_for_fraction(bar, metric, evidence):
            problem = mistake
        elif bar.rule != "every" and metric.worse is None:
            problem = f'say which way {bar.metric} is worse: worse = "higher" or worse = "lower"'
        elif bar.rule != "every" and study.arm_judged_by(bar) == study.baseline_arm:
            problem = f'rule "{bar.rule}" compares an arm with the baseline, so it needs another arm'
        else:
            continue
        raise BenchlibError(f'{where(path, ("bars", place, "metric"))}bar "{bar.name}": {problem}')


def verdict_of(bars: Sequence[tuple[Verdict, bool]]) -> GateVerdict:
    """The gate's verdict, from each bar's verdict and whether the bar is hard."""
    verdicts = {verdict for verdict, _ in bars}
    if "fail" in verdicts:
        return "fail"
    if "inconclusive" in verdicts or "pass" not in verdicts or ("not measured", True) in bars:
        return "inconclusive"
    return "pass"


def _percent_for_fraction(bar: Bar, metric: Metric, evidence: Evidence | None) -> str | None:
    """A limit that was surely meant as a percentage, and as it stands would pass or fail anything."""
    limit = max(each or 0 for each in (bar.at_most, bar.at_least, bar.above, bar.margin))
    advice = f"so write {limit:g}% as {limit / 100:g}"
    if bar.margin is not None and metric.scale == "ratio":
        if limit >= 1 and metric.worse == "lower":
            return f"nothing can fall by {limit:,.0%}; a margin is a fraction, {advice}"
    elif evidence and metric.name in evidence.percentages:
        # Such a column can pass 100%, as CPU use does.
        if limit > 1 and (limit > 2 * evidence.trials[metric.name].abs()).all():
            return f"the percentages in {bar.metric} are read as fractions, {advice}"
    elif metric.name in schema.dtypes("trials") and metric.is_fraction:
        return f"{bar.metric} is a fraction from 0 to 1, {advice}" if limit > 1 else None
    return None


def _column(bar: Bar, metrics: Sequence[str]) -> str:
    """A table's headings are read in lower case, with underscores for spaces."""
    return bar.metric if bar.metric in metrics else column_name(bar.metric)


def _check_arms(evidence: Evidence, study: Study) -> None:
    """An arm with no trials may have crashed; but beside an arm that the study lacks, it is misnamed."""
    present = set(evidence.trials["arm"])
    strangers = [arm for arm in evidence.arms if arm not in study.arms]
    for arm in dict.fromkeys([study.baseline_arm, *map(study.arm_judged_by, study.bars)]):
        if strangers and arm not in present:
            raise BenchlibError(
                f'the study has an arm "{arm}", and the trials have none; {suggest(arm, strangers)}'
            )


def _result(evidence: Evidence, study: Study, bar: Bar) -> BarResult:
    metric = metric_named(_column(bar, evidence.metrics()), bar.worse)
    targets = None if bar.targets is None else study.targets_judged_by(bar)
    if unknown := set(targets or ()) - {target for target, _ in evidence.plan}:
        known = suggest(min(unknown), [target for target, _ in evidence.plan])
        raise BenchlibError(f'bar "{bar.name}": no trial has the target "{min(unknown)}"; {known}')
    sample = evidence.sample(metric, study.arm_judged_by(bar), targets, compared=bar.rule != "every")
    ruling = judge(bar.model_copy(update={"metric": metric.name}), sample, evidence.alpha)

    reason, more_runs, more_cost = ruling.reason, None, None
    if ruling.verdict == "inconclusive":
        more_runs, advice = _more_runs(ruling, sample, len(evidence.arms))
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
        metric=metric.name,
        rule=bar.rule,
        arm=sample.arm,
        hard=bar.hard,
        trials=list(ruling.trials),
        noisy=ruling.noisy,
        more_runs=more_runs,
        more_cost_usd=more_cost,
        miss_rate_at_most=ruling.miss_rate_at_most,
        caveats=_caveats(bar, ruling, sample) + (_strangers(evidence, study) if sample.missing else []),
    )


def _more_runs(ruling: Ruling, sample: Sample, arms: int) -> tuple[int | None, str]:
    """How many more trials would decide an inconclusive bar, and a sentence that says so."""
    if not ruling.noisy:
        # A trial that ran well and gave no value would do the same again.
        lost = sum(why != "no value" for why in sample.missing.values())
        return (lost, f"Deciding it takes {plural(lost, 'more run')}") if lost else (None, "")
    if ruling.needs is None:
        return None, "No practical number of runs would decide it; widen the margin, or use another rule"
    runs = ruling.needs.runs_per_arm * arms
    outcome = "give an interval" if sample.change().estimate is None else "likely decide it"
    return runs, f"About {ruling.needs.step} ({plural(runs, 'run')}) would {outcome}"


def _caveats(bar: Bar, ruling: Ruling, sample: Sample) -> list[str]:
    if ruling.verdict == "not measured":
        return []
    caveats = [ruling.caveat] if ruling.caveat else []
    if sample.metric.scale == "ratio" and (margin := bar.margin or 0) >= _DOUBTFUL_MARGIN:
        caveats.append(
            f'The margin of "{bar.name}" allows {margin:,.0%} worse. For {margin:g}%, write {margin / 100:g}.'
        )
    if capped := [run.trial for task in sample.tasks for run in (*task.baseline, *task.new) if run.capped]:
        caveats.append(
            f"Capped trials are counted, and their time and cost are lower bounds: {listing(capped)}."
        )
    if sample.skipped:
        caveats.append(f"{sample.metric.name} does not apply to {listing(sample.skipped)}.")
    return caveats


def _strangers(evidence: Evidence, study: Study) -> list[str]:
    """Trials that seem to be missing may only be misnamed."""
    arms = [f'the arm "{arm}"' for arm in evidence.arms if arm not in study.arms]
    targets = evidence.trials["target"].unique(maintain_order=True) if study.targets else ()
    names = arms + [f'the target "{target}"' for target in targets if target not in study.targets]
    return [f"Some trials have names that the study lacks: {listing(names)}."] if names else []


def _reason(verdict: GateVerdict, bars: list[BarResult]) -> str:
    def named(wanted: Verdict) -> str:
        chosen = sorted((bar for bar in bars if bar.verdict == wanted), key=lambda bar: not bar.hard)
        plain = "the bar " if any(bar.hard for bar in chosen) else ""
        return " and ".join(f'{"the hard bar " if bar.hard else plain}"{bar.name}"' for bar in chosen)

    if not bars:
        return "The gate is inconclusive: the study has no bars."
    if verdict == "fail":
        return f"The gate fails on {named('fail')}."
    unmeasured = f"{named('not measured')} could not be measured" if named("not measured") else ""
    if verdict == "pass":
        passed = sum(bar.verdict == "pass" for bar in bars)
        return f"The gate passes on {plural(passed, 'bar')}{f'; {unmeasured}' if unmeasured else ''}."
    undecided = f"the runs do not decide {named('inconclusive')}" if named("inconclusive") else ""
    return f"The gate is inconclusive: {'; '.join(filter(None, (undecided, unmeasured)))}."


def _text(text: str) -> str:
    # Jupyter would set what lies between two dollar signs as mathematics.
    return html.escape(text).replace("$", "<span>$</span>")
