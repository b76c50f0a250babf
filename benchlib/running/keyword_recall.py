"""BM25's recall on a run's questions from history, for scale. It is no arm, so no verdict can rest on it."""

import json
import tempfile
from pathlib import Path

from benchlib.frames.runs import load_run
from benchlib.running.bench import Bench
from benchlib.servers.builds import own_code
from benchlib.servers.workspace import release
from benchlib.study.answer_keys import HISTORY
from benchlib.study.preset_files import read_preset
from benchlib.study.questions import Question, tasks_of
from benchlib.study.records import KeywordRecall, TreeRecord
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Arm, Study
from benchlib.system import cache, resources
from benchlib.system.files import write_atomically
from benchlib.trees.pinned import pinned_digest

_ARM = "bm25"


def store_keyword_recall(run: Run, target: str) -> None:
    """BM25 is a part of benchlib and always answers alike, so the cache keeps its scores for each tree."""
    questions = {cache.fingerprint(q.model_dump()): q for q in run.questions(target) if q.kind == HISTORY}
    if not questions:
        return
    key = cache.fingerprint(pinned_digest(run, target), own_code())
    kept = cache.cache_root() / "sources" / f"{_ARM}-{key}.json"
    scores: dict[str, float] = json.loads(kept.read_bytes()) if kept.is_file() else {}
    if unscored := {name: question for name, question in questions.items() if name not in scores}:
        found = _replay(run, target, list(unscored.values()))
        scores |= {name: found[question.id] for name, question in unscored.items() if question.id in found}
        write_atomically(kept, json.dumps(scores))
    recall = {question.id: scores[name] for name, question in questions.items() if name in scores}
    run.save(KeywordRecall(target=target, recall=recall))


def _replay(run: Run, target: str, questions: list[Question]) -> dict[str, float]:
    """Plays it as any arm is played, in a run that is then thrown away."""
    study = Study(name=_ARM, arms={_ARM: Arm(server=_ARM)}, targets={target: run.study.targets[target]})
    preset = read_preset(str(resources.SHIPPED / f"data/servers/{_ARM}.toml"))
    with tempfile.TemporaryDirectory(dir=run.scratch) as folder:
        own = Run(Path(folder), Manifest(study=study, presets={_ARM: preset}))
        own.save_changed(filter(None, [run.find(TreeRecord, target)]))
        try:
            with Bench(own, target, _ARM, 1, None) as bench:
                for task in tasks_of(questions, study.ask):
                    bench.play(task)
        finally:
            release(own, target)
        return dict(load_run(own).trials.filter("counted").select("task", "recall").drop_nulls().rows())
