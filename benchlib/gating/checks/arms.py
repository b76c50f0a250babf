"""What the checks look at: one judged arm beside its baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import polars as pl

from benchlib.frames.replays import stored_replays
from benchlib.gating.evidence import Evidence
from benchlib.gating.rules import Ruling
from benchlib.servers.same_server import are_builds
from benchlib.study.presets import Preset
from benchlib.study.records import IndexRecord, TourCall, TourRecord
from benchlib.study.run_folder import Run

# The most that a response holds.
BLANK, TEXT, PLACES, SOURCE = range(4)
_HOLDS = (
    pl.when("has_source")
    .then(SOURCE)
    .when(pl.col("places") > 0)
    .then(PLACES)
    .otherwise(pl.when(pl.col("result_chars") > 0).then(TEXT).otherwise(BLANK))
)
# With less source than this, a response is a list of places, perhaps with their signatures.
MIN_SOURCE_SHARE = 0.25
_EXAMPLE_CHARS = 400
_LINES_OF_A_SIGNATURE = 5
_FINDINGS_SHOWN = 4


class Finding(NamedTuple):
    # What it is about, such as a tool or a folder. `--accept` takes this.
    name: str
    sentence: str
    example: str | None = None


@dataclass
class Acceptance:
    """The names of the checks and findings that the user has called intended."""

    names: Sequence[str] = ()
    used: set[str] = field(default_factory=set)

    def covers(self, *names: str) -> bool:
        spellings = {name.casefold().strip("/") for name in names}
        matching = {given for given in self.names if given.casefold().strip("/ ") in spellings}
        self.used |= matching
        return bool(matching)


@dataclass(frozen=True)
class ArmPair:
    evidence: Evidence
    run: Run
    arm: str
    # The arm itself, if the study has no other.
    baseline: str
    acceptance: Acceptance = field(default_factory=Acceptance)

    def preset(self, arm: str) -> Preset | None:
        presets = self.run.manifest.presets
        return next((presets[name] for name in presets if name.lower() == arm.lower()), None)

    def index(self, target: str, arm: str) -> IndexRecord | None:
        return self._indexes.get((target.lower(), arm.lower()))

    @cached_property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(target for target, _ in self.evidence.plan))

    @cached_property
    def are_builds(self) -> bool:
        return are_builds(self.run, self.arm, self.baseline)

    @cached_property
    def trials(self) -> pl.DataFrame:
        """Every attempt of the two arms."""
        return self.evidence.trials.filter(pl.col("arm").is_in([self.arm, self.baseline]))

    @cached_property
    def calls(self) -> pl.DataFrame:
        """The server calls of the counted trials, with `target`, `task`, `arm`, and what each one `holds`."""
        results = self.evidence.results
        trials = self.trials.filter("counted").select("trial", "target", "task", "arm")
        with_source = results.sections.select("trial", "call_id", has_source=True).unique()
        was_followed_up = pl.col("trial").is_in(results.calls.filter(kind="read")["trial"].to_list())
        is_partial = (was_followed_up | ((_HOLDS == SOURCE) & (pl.col("places") == 0))).fill_null(False)
        return (
            results.calls.filter(pl.col("kind") == "server", pl.col("is_error").is_not_null())
            .join(trials, on="trial", maintain_order="left")
            .join(with_source, on=["trial", "call_id"], how="left", maintain_order="left")
            .with_columns(pl.col("has_source") | (pl.col("delivered_lines") > 0))
            .with_columns(
                tool=pl.col("tool").str.replace(r"^mcp__.+?__", ""), holds=_HOLDS, is_partial=is_partial
            )
        )

    @cached_property
    def replays(self) -> pl.DataFrame:
        """The two arms' calls that were made again on both builds, with what each response `holds`."""
        return (
            stored_replays(self.evidence.results)
            .join(self.trials, on="trial", how="semi", maintain_order="left")
            .filter(pl.col("arm").is_in([self.arm, self.baseline]))
            .filter(((pl.col("arm").n_unique() == 2) & (pl.col("error").count() == 0)).over("trial"))
            .with_columns(holds=_HOLDS)
        )

    def indexes(self) -> list[tuple[IndexRecord, IndexRecord]]:
        """The baseline's index and the arm's, for each target that two builds both indexed."""
        both = ((self.index(each, self.baseline), self.index(each, self.arm)) for each in self.targets)
        return [
            (old, new)
            for old, new in both
            if self.are_builds and old and new and not (old.error or new.error)
        ]

    @cached_property
    def tours(self) -> list[tuple[TourRecord, TourRecord]]:
        """The baseline's tour and the arm's, for each target. Earlier releases took none."""
        both = ([self.run.find(TourRecord, each.target, each.arm) for each in two] for two in self.indexes())
        return [(old, new) for old, new in both if old and new]

    @cached_property
    def toured(self) -> list[tuple[TourCall, TourCall]]:
        """The calls that both tours made."""
        both = []
        for old, new in self.tours:
            made = {call.call_id: call for call in new.calls}
            both += [(call, made[call.call_id]) for call in old.calls if call.call_id in made]
        return both

    @cached_property
    def sends_source(self) -> list[str]:
        """The baseline's tools that answer with source, and not with places and a signature for each."""
        code = self.evidence.results.sections.group_by("trial", "call_id").agg(pl.sum("code_chars"))
        calls = self.calls_of(self.baseline).join(code, on=["trial", "call_id"])
        is_source = (pl.col("code_chars") >= MIN_SOURCE_SHARE * pl.col("result_chars")) | (
            pl.col("delivered_lines") > _LINES_OF_A_SIGNATURE * pl.col("places")
        )
        tools = calls.group_by("tool").agg(is_source=is_source.fill_null(True).mean() > 1 / 2)
        return tools.filter("is_source")["tool"].to_list()

    def rule(self, findings: Iterable[Finding], if_none: str, notes: Sequence[str] = ()) -> Ruling:
        """Fails on the findings that have not been accepted."""
        standing, remarks = [], list(notes)
        for finding in dict.fromkeys(findings):
            if self.acceptance.covers(finding.name):
                remarks.append(f"Accepted as intended ({finding.name}): {finding.sentence}")
            else:
                standing.append(finding)
        caveat = " ".join(remarks) or None
        if not standing:
            return Ruling("pass", caveat if len(remarks) > len(notes) and caveat else if_none, caveat=caveat)
        shown, rest = standing[:_FINDINGS_SHOWN], len(standing) - _FINDINGS_SHOWN
        reason = " ".join(each.sentence for each in shown) + (f" And {rest} more." if rest > 0 else "")
        names = list(dict.fromkeys(each.name for each in standing))
        return Ruling("fail", reason, caveat=caveat, example=shown[0].example, accept=names)

    def calls_of(self, arm: str) -> pl.DataFrame:
        return self.calls.filter(pl.col("arm") == arm)

    def example(self, calls: pl.DataFrame) -> str | None:
        """The beginning of the response to the first of these calls that is not held back."""
        if (calls := self.evidence.results.shown(calls)).is_empty():
            return None
        trial, call_id = calls.select("trial", "call_id").row(0)
        made = self.evidence.results.timeline(trial).calls
        text = next((call.result or "" for call in made if call.id == call_id), "").strip()
        shown = text[:_EXAMPLE_CHARS] + ("..." if len(text) > _EXAMPLE_CHARS else "")
        return f"The response in {trial}:\n{shown}" if text else f"The response in {trial} has no text."

    @cached_property
    def _indexes(self) -> dict[tuple[str, str], IndexRecord]:
        return {(index.target.lower(), index.arm.lower()): index for index in self.run.all(IndexRecord)}
