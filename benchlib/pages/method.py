"""What a report says of its run: the title, each build's version, and the command that repeats it."""

import shlex
from pathlib import Path

from benchlib.frames.numbers import plural
from benchlib.frames.results import Results
from benchlib.pages.text import Rich, code_block, join, note, say, stack
from benchlib.study.records import BuildRecord, IndexRecord
from benchlib.study.run_folder import Run


def title(results: Results, public: bool = True) -> Rich:
    """The report's heading, and a line on what it covers. Unless `public`, it says where logs lie."""
    trials, study = results.trials, results.study
    facts = [plural(trials.height, "trial" if study or not results.files else "session")]
    nouns = {"arm": "arm", "target": "folder" if results.files else "target"}
    counts = {noun: trials[column].drop_nulls().n_unique() for column, noun in nouns.items()}
    facts += [plural(count, noun) for noun, count in counts.items() if count]
    if results.questions.height:
        facts.append(plural(results.questions.height, "question"))
    if results.run:
        runners = results.run.study.runners
        played_by = f"{', '.join(runners)} runner{'s' * (len(runners) > 1)}"
        facts.append("imported" if results.run.manifest.imported else played_by)
        facts += ["A/A: the arms are the same"] if is_a_a(results.run) else []
    if days := sorted({f"{day:%Y-%m-%d}" for day in trials["started_at"].drop_nulls().dt.date().unique()}):
        facts.append(days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}")
    name = study.name if study else "Sessions" if results.files else results.path.stem
    if results.files and not study and not public:
        name += f" in {Path(*results.path.parts[-2:])}"
        facts.append(str(results.path))
    return stack(
        say("# {name}", name=name),
        note("{facts}", facts=join(facts, " · ")),
        say("{description}", description=study.description) if study and study.description else None,
    )


def build_version(run: Run, build: BuildRecord) -> str | None:
    """Of a program or a URL, only what the server says of itself is known."""
    if build.version or build.origin not in ("command", "url"):
        return build.version
    indexes = filter(None, (run.find(IndexRecord, target, build.arm) for target in run.study.targets))
    return next((index.server_version for index in indexes if index.server_version), None)


def reproduce(run: Run | None, public: bool) -> Rich:
    if run is None or not run.manifest.command:
        return stack()
    words = shlex.split(run.manifest.command)
    if public:
        words = [
            Path(word).name if word.startswith(("/", "~", ".")) and word != "." else word for word in words
        ]
    made = note(
        "Run by benchlib {version}. The run's folder keeps the study as `study.toml`.",
        version=run.manifest.benchlib,
    )
    return stack(code_block(shlex.join(words), "sh"), made)


def is_a_a(run: Run) -> bool:
    """`same_build` only allows it: a gate for pull requests sets it, and mostly compares two builds."""
    if not run.study.same_build or run.manifest.imported or len(run.study.arms) < 2:
        return False
    arms = [
        (
            build.identity if (build := run.find(BuildRecord, name)) else arm.has_server and name,
            arm.model_dump(exclude={"version", "checkout", "ref", "command"}),
        )
        for name, arm in run.study.arms.items()
    ]
    return all(arm == arms[0] for arm in arms)
