"""What `benchlib.load` returns."""

import html
import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from benchlib.frames import frame_schema
from benchlib.frames.metrics import with_formulas
from benchlib.logs.timeline import Timeline, read_timeline, trial_timeline
from benchlib.study.concealing import concealed
from benchlib.system.errors import BenchlibError
from benchlib.system.files import user_path, write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from benchlib.study.run_folder import Run
    from benchlib.study.schema import Study


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """Polars frames with a fixed schema, empty where nothing applies."""

    path: Path
    run: "Run | None" = None
    study: "Study | None" = None
    trials: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "trials"))
    messages: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "messages"))
    calls: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "calls"))
    sections: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "sections"))
    steps: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "steps"))
    questions: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "questions"))
    answers: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "answers"))
    grades: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "grades"))
    failures: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "failures"))
    expected: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "expected"))
    indexes: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "indexes"))
    problems: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "problems"))
    # For logs that are no run: each trial's files.
    files: dict[str, list[str]] = field(default_factory=dict)
    # For a metrics table: its own columns that held percentages, and now hold fractions.
    percentages: list[str] = field(default_factory=list)
    # The trials that `with_trials` was told to do without.
    filtered_out: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "trials"))
    spans: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "spans"))
    wrong_source: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "wrong_source"))
    servers: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "servers"))
    places: pl.DataFrame = field(default_factory=partial(frame_schema.frame, "places"))

    @classmethod
    def of(cls, path: Path, frames: Mapping[str, Any], run: "Run | None" = None) -> Self:
        results = cls(path, run, run.study if run else None, **frames)
        return replace(results, trials=with_formulas(results.frames))

    @property
    def frames(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in frame_schema.FRAMES}

    @property
    def filtered_targets(self) -> list[str]:
        """The targets of which `with_trials` left no trial."""
        return sorted(set(self.filtered_out["target"].drop_nulls()) - set(self.trials["target"]))

    @property
    def held_back(self) -> pl.DataFrame:
        """The `target` and `task` of each question that counts and is never shown."""
        return self.questions.filter("held_back").select("target", task="question")

    def shown(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows with a `trial`, without those of the held-back questions."""
        hidden = self.trials.join(self.held_back, on=["target", "task"], how="semi")
        return rows.join(hidden, on="trial", how="anti", maintain_order="left")

    def concealed(self, text: str) -> str:
        """A message without the ids of held-back questions, and without their subjects in an error."""
        return concealed(text, dict(self.questions.filter("held_back")["question", "text"].rows()))

    def with_trials(self, trials: pl.DataFrame) -> Self:
        """These results with your version of `trials`, in which you added columns or filtered rows.

        The other frames keep only the rows of those trials. A gate does not count the rest as missing.
        """
        if lacking := [name for name in frame_schema.TRIALS if name not in trials.columns]:
            raise BenchlibError(f'the trials have lost the column "{lacking[0]}"; keep every column')
        if trials["trial"].is_duplicated().any():
            raise BenchlibError("a trial is in the frame twice, and would count twice; check your joins")
        narrowed: dict[str, Any] = {
            name: frame.join(trials, on="trial", how="semi", maintain_order="left")
            for name, frame in self.frames.items()
            if "trial" in frame.columns
        }
        dropped = self.trials.join(trials, on="trial", how="anti").select(*frame_schema.TRIALS)
        narrowed["filtered_out"] = pl.concat([self.filtered_out, dropped], how="vertical_relaxed")
        narrowed["trials"] = trials
        targets = replace(self, **narrowed).filtered_targets
        kept = ~pl.col("target").is_in(targets)
        narrowed |= {name: getattr(self, name).filter(kept) for name in ("questions", "indexes")}
        if names := [name for trial in dropped["trial"] for name in self.files.get(trial, [f"/{trial}/"])]:
            # A problem with no file concerns the whole run, unless it names what was left out.
            gone = "|".join(map(pl.escape_regex, [*dropped["trial"], *targets]))
            is_named = pl.col("message").str.contains(rf"\b{{start-half}}({gone})\b{{end-half}}")
            narrowed["problems"] = self.problems.filter(
                ~pl.col("file").str.contains_any(names).fill_null(is_named)
            )
        return replace(self, **narrowed)

    def timeline(self, trial: str) -> Timeline:
        """A trial's texts, and its calls with their inputs and results, read from its transcript now.

        It is empty for a trial that has no transcript, as in a metrics table.
        """
        if self.run and (record := self.run.trial(trial)):
            return trial_timeline(self.run, record)
        if trial not in self.files and trial not in self.trials["trial"]:
            raise BenchlibError(f'{self.path} has no trial "{trial}"')
        timeline = read_timeline(self.files.get(trial, []))
        timeline.take_claims()
        return timeline

    def to_pandas(self) -> dict[str, "pd.DataFrame"]:
        """Every frame, by name."""
        return {name: frame.to_pandas() for name, frame in self.frames.items()}

    def to_parquet(self, folder: Path | str) -> Path:
        """Writes every frame to `<folder>/<name>.parquet`."""
        folder = user_path(folder)
        for name, frame in self.frames.items():
            content = io.BytesIO()
            frame.write_parquet(content)
            write_atomically(folder / f"{name}.parquet", content.getvalue())
        return folder

    def to_csv(self, folder: Path | str) -> Path:
        """Writes every frame to `<folder>/<name>.csv`. Text like a formula gets a leading `'`."""
        folder = user_path(folder)
        for name, frame in self.frames.items():
            write_atomically(folder / f"{name}.csv", csv_text(frame))
        return folder

    def __repr__(self) -> str:
        counts = [f"{frame.height:,} {name}" for name, frame in self.frames.items() if frame.height]
        return f"<Results of {self.path}: {', '.join(counts) or 'nothing yet'}>"

    def _repr_html_(self) -> str:
        filled = [column.name for column in self.trials if column.count()]
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{self.trials.select(filled)._repr_html_()}"


def csv_text(frame: pl.DataFrame) -> str:
    """CSV in which a spreadsheet takes no text for a formula."""
    formula = r"^(\s*[=+\-@]|[\t\r])"
    names = pl.Series(frame.columns, dtype=pl.String).str.replace(formula, "'$1")
    safe = frame.with_columns(pl.col(pl.String).str.replace(formula, "'$1"))
    return safe.rename(dict(zip(frame.columns, names, strict=True))).write_csv()
