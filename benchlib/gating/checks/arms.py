"""What the checks look at: one judged arm beside its baseline."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from benchlib.frames.replays import stored_replays
from benchlib.gating.evidence import Evidence
from benchlib.study.presets import Preset
from benchlib.study.records import IndexRecord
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
_EXAMPLE_CHARS = 400


@dataclass(frozen=True)
class ArmPair:
    evidence: Evidence
    run: Run
    arm: str
    # The arm itself, if the study has no other.
    baseline: str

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
        """Whether the arm is meant to replace the baseline's server. A probe also ranks unrelated servers."""
        old, new = self.preset(self.baseline), self.preset(self.arm)
        if old is None or new is None or self.arm == self.baseline:
            return False
        return old.name == new.name or self.run.study.kind != "probe"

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
