"""The first screen of a run with agents: is the arm better, cheaper and faster, and what to do about it."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from textwrap import shorten
from typing import Any

import polars as pl

from benchlib.frames import numbers
from benchlib.frames.grades import score_basis, scored
from benchlib.frames.metrics import quality_of
from benchlib.gating.evidence import Evidence
from benchlib.gating.outlook import to_decide
from benchlib.gating.pairs import GAIN, TASK, complete, flat, pairs_of
from benchlib.gating.sequential import COST, RATIO_MARGIN, TIME, Look, looks, more_pairs
from benchlib.pages.privacy import unquotable
from benchlib.pages.text import (
    Rich,
    Tone,
    badge,
    bullets,
    code,
    code_block,
    join,
    note,
    say,
    stack,
    trial_link,
    two_lines,
)

# There is no room to gain where the baseline does this well, at no more than this for a task.
NEARLY_ALL, CHEAP_USD = 0.9, 0.25
_PAIRS_TO_SEE_ROOM = 5
# With this F1 the baseline does not owe its recall to naming everything.
_LEAST_F1 = 0.7
_TASKS_SHOWN, _QUESTION_CHARS = 3, 80
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "alike": "plain", "open": "unsure"}


@dataclass(frozen=True)
class Decision:
    evidence: Evidence
    arm: str
    # What to call the arm and its baseline in a sentence.
    name: str
    other: str

    @cached_property
    def quality(self) -> str | None:
        """True citations alone do not make an answer right, so grades of nothing else are no quality."""
        name, grades = quality_of(self.evidence.trials), self.evidence.results.grades.filter(scored)
        is_shallow = grades.select(pl.col("grader").eq("source") & pl.col("completeness").is_null())
        return None if name == "score" and is_shallow.to_series().all() else name

    @cached_property
    def looks(self) -> dict[str, Look]:
        return looks(self.evidence, self.arm)

    @cached_property
    def served(self) -> pl.DataFrame:
        """The arm's trials, each with whether its server gave an answer."""
        trials = self.evidence.trials.filter("counted", arm=self.arm)
        return trials.with_columns(used=pl.col("server_calls") > pl.col("failed_calls").fill_null(0))

    @property
    def is_tested(self) -> bool:
        return self.served["used"].any()

    def advice(self) -> tuple[str, Tone]:
        name, other = self.name, self.other
        quality, cost, time = (self._standing(each) for each in (self.quality, COST, TIME))
        if not self.looks:
            return f"{name} was not tested: no task has a result from both arms.", "unsure"
        if not self.is_tested:
            why = (
                "every call of it failed"
                if self.served["server_calls"].sum()
                else "the agent never called it"
            )
            return f"{name} was not tested: {why}.", "unsure"
        gains = [word for word, each in (("cheaper", cost), ("faster", time)) if each == "better"]
        losses = [word for word, each in (("costlier", cost), ("slower", time)) if each == "worse"]
        gained, lost = (" and ".join(words) for words in (gains, losses))
        also = f", and it is {gained}" * bool(gains) + f", but it is {lost}" * bool(losses)
        if quality == "better":
            return f"Use {name}: it gives better results than {other}{also}.", "good"
        if quality == "worse":
            return f"Do not use {name}: it gives worse results than {other}.", "bad"
        if quality == "alike" and (cost == "better" or (gains and cost in ("alike", None))):
            return f"Use {name}: its results are as good as those of {other}{also}.", "good"
        if self._has_no_room() and not gains:
            ending = f", and {name} is {lost}" * bool(losses)
            return f"There was no room to gain: {other} solves nearly every task cheaply{ending}.", "plain"
        if quality == "alike" and losses and cost != "open":
            return (
                f"Do not use {name}: its results are no better than those of {other}, and it is {lost}.",
                "bad",
            )
        if quality == "alike" and (cost or time) == "alike":
            return (
                f"There is no reason to switch to {name}: it makes no clear difference from {other}.",
                "plain",
            )
        unknown = "is cheaper" if quality == "alike" else "gives better or worse results"
        known = f"; it is {' but '.join(filter(None, (gained, lost)))}" * bool(gains or losses)
        cause = "this run cannot tell" if quality else "the answers are not graded, so nothing tells"
        return f"Undecided: {cause} whether {name} {unknown} than {other}{known}.", "unsure"

    def figures(self) -> Rich:
        """The three questions, and how often the server was used."""
        asked = {"Better?": self.quality, "Cheaper?": COST, "Faster?": TIME}
        levels = {numbers.percent(1 - look.alpha) for look in self.looks.values()}
        tasks = max((look.change.tasks for look in self.looks.values()), default=0)
        caption = (
            "Arm {arm} against {baseline}, on {tasks}. Cost and time are a typical task's. "
            "The intervals are {level}"
        )
        caption += ", to allow for looking as the run went." if levels != {"95.0%"} else "."
        return stack(
            bullets([*(self._line(*each) for each in asked.items()), self._use()]),
            note(
                caption,
                arm=self.arm,
                baseline=self.evidence.baseline_of(self.arm),
                tasks=numbers.plural(tasks, "task"),
                level=min(levels).replace(".0", ""),
            )
            if levels
            else None,
        )

    def next_step(self, public: bool) -> Rich | None:
        if self.looks and not self.served["server_calls"].sum():
            study = self.evidence.study
            if study and study.arms[self.arm].name_server:
                return say(
                    "The prompt told the agent to use it. Its tools' descriptions may not fit the tasks."
                )
            return say("To test it all the same, add `--name-server`, which tells the agent to use it.")
        if self.looks and self.quality is None:
            return say("Give each question an `answer`, or have the judge of `benchlib grade` score them.")
        if not self.is_tested or self._has_no_room() or not more_pairs(self.looks):
            return None
        if (step := to_decide(self.evidence.results)) is None:
            return say("More runs of these tasks are unlikely to decide it. Add a repository or questions.")
        cost = f", about {numbers.dollars(step.cost_usd)}" if step.cost_usd else ""
        if step.command is None:
            return say(
                "**To decide:** a new run of {tasks}{cost}, since repeating these would not do. "
                "If the history has that many, give `benchlib ab` {options}, and another `--out`.",
                tasks=numbers.plural(step.pairs, "task"),
                cost=cost,
                options=code(f"--count {step.draw} --max-cost {math.ceil(step.cost_usd) or 1}"),
            )
        more = say("**To decide:** {pairs}{cost}.", pairs=numbers.plural(step.pairs, "more pair"), cost=cost)
        return stack(more, None if public else code_block(step.command, "sh"))

    def extremes(self, public: bool) -> Rich:
        """Of the tasks on which the server was used, those where it helped and hurt most."""
        shown = [name for name in (self.quality, COST) if name in self.looks]
        if not shown:
            return stack()
        tasks = self._pairs(shown[0]).join(self.served.filter("used"), on=TASK, how="semi")
        gain = GAIN if shown[0] != COST else pl.lit(0)
        costs = self._pairs(COST).select(*TASK, before="baseline_value", after="value")
        saving = (pl.col("before") / pl.col("after")).log().fill_nan(0).fill_null(0)
        tasks = tasks.join(costs, on=TASK, how="left").with_columns(gain=gain, saving=saving)
        # The cost counts only where the results are equal.
        effect = pl.when(gain=0).then(saving * (saving.abs() > RATIO_MARGIN)).otherwise("gain")
        hidden = unquotable(self.evidence.results, public)
        blocks = []
        for heading, sign in (("helped", 1), ("hurt", -1)):
            most = tasks.filter(effect * sign > 0).sort(pl.col("gain", "saving") * -sign, *TASK)
            lines = [self._task(row, hidden) for row in most.head(_TASKS_SHOWN).to_dicts()]
            blocks += [say("**Where it {verb} most:**", verb=heading), bullets(lines)] if lines else []
        return stack(*blocks)

    def _standing(self, metric: str | None) -> str | None:
        return self.looks[metric].standing if metric in self.looks else None

    def _pairs(self, metric: str) -> pl.DataFrame:
        return complete(pairs_of(self.evidence, self.evidence.metric(metric), self.arm))

    def _means(self, metric: str) -> tuple[float, float]:
        """The baseline's and the arm's, over the tasks that both have a value for; null if there is none."""
        return self._pairs(metric).select("baseline_value", "value").mean().row(0)

    def _has_no_room(self) -> bool:
        if self.quality not in self.looks or self.looks[self.quality].pairs < _PAIRS_TO_SEE_ROOM:
            return False
        solved = self._means(self.quality)[0]
        if self.quality == "f1" and solved >= _LEAST_F1:
            solved = self._means("recall")[0]
        return solved >= NEARLY_ALL and (self._means(COST)[0] or 0) <= CHEAP_USD

    def _line(self, question: str, name: str | None) -> Rich:
        if name not in self.looks:
            return say("**{question}** Not measured.", question=question)
        look = self.looks[name]
        metric, found, (before, after) = look.metric, look.change.comparison(look.alpha), look.change.averages
        worse = {COST: "No, costlier", TIME: "No, slower"}.get(name, "No, worse")
        answers = {"better": "Yes", "worse": worse, "alike": "About the same", "open": "Undecided"}
        shown = numbers.change if found.scale == "ratio" else partial(metric.show_change, scale=found.scale)
        interval = (
            "too few runs for an interval"
            if found.low is None
            else numbers.span(found.low, found.high, shown)
        )
        line = say(
            "**{question}** {answer} {label} {after} against {before}: {change} ({interval}).",
            question=question,
            answer=badge(f"{answers[look.standing]}.", _TONES[look.standing] if self.is_tested else "plain"),
            label=metric.label,
            after=metric.unit.format(after),
            before=metric.unit.format(before),
            change=shown(found.change),
            interval=interval,
        )
        return two_lines(line, self._detail(name))

    def _detail(self, name: str) -> str | None:
        if name == "f1":
            recall, precision = (
                " against ".join(map(numbers.share, reversed(self._means(each))))
                for each in ("recall", "precision")
            )
            return (
                f"F1 joins recall ({recall}) and precision ({precision}) of the places in the final answer."
            )
        if name == "score":
            return score_basis(self.evidence.results.grades)
        if name == COST and self.quality == "resolved":
            paired = flat(self._pairs("resolved"), "trials", "baseline_trials")
            trials = self.evidence.trials.filter(pl.col("trial").is_in(paired))
            spent, resolved = pl.sum(COST), pl.sum("resolved")
            each = pl.when(resolved > 0, ~pl.col(COST).has_nulls()).then(spent / resolved)
            arms = (self.arm, self.evidence.baseline_of(self.arm))
            costs = [numbers.dollars(trials.filter(arm=arm).select(each).item()) for arm in arms]
            return f"Each resolved task cost {' against '.join(costs)}."
        return None

    def _use(self) -> Rich:
        calls, failed = (self.served[name].sum() for name in ("server_calls", "failed_calls"))
        return say(
            "**Used?** The agent called the server in {called:,} of {trials}: {calls}{failed}.",
            called=(self.served["server_calls"] > 0).sum(),
            trials=numbers.plural(self.served.height, "trial"),
            calls=numbers.plural(int(calls), "call"),
            failed=f", of which {failed:,} failed" if failed else "",
        )

    def _task(self, row: dict[str, Any], hidden: set[str]) -> Rich:
        task, metric = (
            self.evidence.tasks.get((row["target"], row["task"])),
            self.evidence.metric(row["metric"]),
        )
        text = task.questions[0].text.partition("\n")[0] if task and row["target"] not in hidden else ""
        title = shorten(text, _QUESTION_CHARS, placeholder="...") or f"{row['target']}/{row['task']}"
        facts = [f"{metric.label} {metric.show(row['value'])} against {metric.show(row['baseline_value'])}"]
        if row["after"] is not None and row["metric"] != COST:
            facts.append(f"{numbers.dollars(row['after'])} against {numbers.dollars(row['before'])}")
        links = join(map(trial_link, (row["trials"][0], row["baseline_trials"][0])), " and ")
        return two_lines(f"{title}: {', '.join(facts)}.", say("Timelines: {links}", links=links))
