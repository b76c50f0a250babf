"""Code changes as a kind of task: the agent edits a commit's parent, and the commit's tests judge it."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from benchlib.changes.candidates import from_file, from_history
from benchlib.changes.patches import take_patch
from benchlib.changes.proving import Prover
from benchlib.changes.set_up import install, tree_at
from benchlib.changes.suite_runs import judge_patch
from benchlib.study.judgement import JUDGEMENT, PATCH, Judgement
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import Probing
from benchlib.study.questions import Question
from benchlib.study.schema import Target
from benchlib.study.sources import Pin, parse_source
from benchlib.study.swe_bench import read_instances
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines
from benchlib.system.files import write_atomically
from benchlib.system.sandbox import Sandbox, check_sandbox
from benchlib.tasks.task_kind import Attempt, Drawn, Fetch, Marked
from benchlib.tasks.written import Written
from benchlib.trees import git


class Changes(Written):
    is_sample = True
    writes = True

    def draw(self, target: Target, seed: int, locked: Pin | None, fetch: Fetch) -> Drawn:
        source = parse_source(target.source or "")
        if source.kind in ("npm", "pypi"):
            raise BenchlibError(f"{target.source} is a package, which has no history of changes")
        check_sandbox(target.sandbox or ())
        rows = read_instances(Path(target.mining.file), target.source) if target.mining.file else []
        newest = max(reversed(rows), key=lambda row: row.created_at).base_commit if rows else None
        ref = (locked.commit if locked else None) or target.ref or newest
        tree = fetch(git.resolve(source.location, ref) or ref)
        assert tree.commit
        candidates = from_file(target, rows, tree.commit) if rows else from_history(target, tree.commit)
        with closing(candidates):
            prover = Prover(target, tree.commit)
            dropped = prover.prove_all(candidates)
        return Drawn(tree, prover.tasks, tree.commit, dropped=dropped)

    def lacks(self, target: Target, preset: Preset | None, probing: Probing) -> str | None:
        return "a code change needs an agent; choose one with --runner"

    def furnish(self, target: Target, question: Question, tree: Path, scratch: Path) -> Sandbox:
        assert question.change
        return install(target, question.change.setup_commit).lend(tree, scratch)

    def finish(
        self, target: Target, question: Question, tree: Path, folder: Path, ignored: Sequence[str]
    ) -> None:
        change, commit = question.change, question.commit
        assert change and commit
        dependencies, before = install(target, change.setup_commit), tree_at(target, commit)
        lent = [name for name in dependencies.names if not (before / name).exists()]
        take_patch(before, tree, [*ignored, *lent], folder / PATCH)
        patch = (folder / PATCH).read_bytes().decode(errors="surrogateescape")
        judgement = judge_patch(dependencies, commit, change, patch)
        # A failure is the agent's only if this machine, as it is now, passes the real change.
        if (
            not judgement.resolved
            and not (real := judge_patch(dependencies, commit, change, change.patch)).resolved
        ):
            raise BenchlibError(f"the real change no longer passes: {real.reason}{last_lines(real.output)}")
        write_atomically(folder / JUDGEMENT, judgement.model_dump_json(indent=2))

    def mark(self, question: Question, attempt: Attempt) -> Marked:
        judgement = Judgement.stored_in(attempt.folder)
        return Marked([], resolved=int(judgement.resolved) if judgement else None)


KIND = Changes()
