"""A baseline's responses are used again only while nothing that made them has changed."""

import sys
from itertools import count
from pathlib import Path

import pytest

import benchlib
from benchlib.running.kept import ASKED_AGAIN
from benchlib.study.records import IndexRecord, TourRecord
from tests.support import toy_server
from tests.support.studies import commit_all, run_in_process, toy_study, write_files

pytestmark = pytest.mark.slow

QUERIES = ["greet", "main", "greet main", "def", "return", "main def"]
# It logs its work, and obeys files that benchlib knows nothing of.
HOOKS = """
def noted(word):
    with Path("FOLDER/log").open("a") as log:
        print(BUILD, word, file=log)
    pause = Path(f"FOLDER/pause-{BUILD}-{word}")
    time.sleep(float(pause.read_text()) if pause.exists() else 0)


def lookup(tree, query, lookup=lookup):
    noted("call")
    noted(query.replace(" ", "-"))
    return "Nothing found." if Path("FOLDER/mute").exists() else lookup(tree, query)


BUILD = "old"
noted(sys.argv[1])
if __name__"""


class Gates:
    def __init__(self, folder):
        self.folder, self.numbers = folder, count()
        hooks = HOOKS.replace("FOLDER", str(folder))
        code = Path(toy_server.__file__).read_text().replace("\nif __name__", hooks)
        self.server = write_files(folder / "server", {"server.py": code})
        commit_all(self.server)
        write_files(self.server, {"server.py": code.replace('BUILD = "old"', 'BUILD = "new"')})
        self.study = toy_study(folder, QUERIES, keep_baseline=True)
        write_files(folder, {"toy.toml": toy_server.PRESET + "reuse_connection = true\n"})
        new = {"server": str(folder / "toy.toml"), "checkout": str(self.server)}
        self.study["arms"] = {"baseline": new | {"ref": "main"}, "new": new}

    def run(self, **settings):
        write_files(self.folder, {"log": ""})
        return run_in_process(self.study | settings, self.folder / f"run-{next(self.numbers)}")

    def kept(self, **settings):
        return [trial.task for trial in self.run(**settings).trials() if trial.kept]

    def logged(self, line):
        return (self.folder / "log").read_text().splitlines().count(line)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        write_files(self.folder, {name: text.replace(old, new)})


@pytest.fixture
def gates(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path / "cache"))
    return Gates(tmp_path)


def test_a_second_gate_has_the_same_figures_and_no_times_from_a_few_calls(gates):
    first = benchlib.load(gates.run().folder)
    gates.edit("server/server.py", "MAX_FILES = 10", "MAX_FILES = 9")
    run = gates.run()
    assert gates.logged("old index") == 0 < gates.logged("new index")
    assert gates.logged("old call") <= ASKED_AGAIN + 1 < len(QUERIES) <= gates.logged("new call")

    second = benchlib.load(run.folder)
    figures = ["trial", "status", "answers_missed", "response_chars"]
    assert second.trials.select(figures).equals(first.trials.select(figures))
    for arm, is_timed in (("baseline", False), ("new", True)):
        trials = second.trials.filter(arm=arm)
        times = [*trials["duration_s"], *second.calls.join(trials.select("trial"), on="trial")["duration_s"]]
        times.append(run.find(IndexRecord, "app", arm).index_ms)
        assert {time is not None for time in times} == {is_timed}


def _commit_an_edit(gates):
    gates.edit("server/server.py", "MAX_FILES = 10", "MAX_FILES = 9")
    commit_all(gates.server)
    gates.edit("server/server.py", "MAX_FILES = 9", "MAX_FILES = 8")


# None of these changes a response, so asking again could not tell.
CHANGES = {
    "baseline": _commit_an_edit,
    "tree": lambda gates: write_files(gates.folder, {"app/notes.txt": "unread\n"}),
    "preset": lambda gates: gates.edit("toy.toml", '"{query}"', '"{query} "'),
    "variable": lambda gates: gates.study["arms"]["baseline"].update(env={"TOY_MAX_FILES": "9"}),
    "settings file": lambda gates: write_files(gates.folder, {"settings.ini": "second"}),
}


def test_what_has_changed_is_never_served_from_the_kept_responses(gates):
    write_files(gates.folder, {"settings.ini": "first"})
    gates.edit("toy.toml", "[build]", '[env]\nSETTINGS = "{preset_dir}/settings.ini"\n[build]')
    gates.run()
    for name, change in CHANGES.items():
        change(gates)
        assert gates.kept() == [], name
    assert len(gates.kept()) == len(QUERIES)


def test_only_an_edited_question_is_asked(gates):
    gates.run()
    gates.study["targets"]["app"]["questions"][0]["queries"] = ["other"]
    assert gates.kept() == [f"q{number}" for number in range(2, len(QUERIES) + 1)]
    assert gates.logged("old other")


def test_a_baseline_that_now_answers_otherwise_is_asked_everything(gates):
    gates.run()
    write_files(gates.folder, {"mute": ""})
    results = benchlib.load(gates.run().folder)
    assert results.trials["answers_missed"].to_list() == [1] * 2 * len(QUERIES)


def test_a_slower_build_is_timed_beside_its_baseline(gates):
    gates.run()
    # Every call, one query, and the index.
    for step, seconds in (("call", 0.3), ("return", 1.1), ("index", 2.5)):
        write_files(gates.folder, {f"pause-new-{step}": str(seconds)})
        run = gates.run()
        assert all(trial.duration_s is not None for trial in run.trials()), step
        assert run.find(IndexRecord, "app", "baseline").index_ms is not None
        (gates.folder / f"pause-new-{step}").unlink()


def test_times_kept_on_a_busy_machine_hide_no_slowdown(gates):
    write_files(gates.folder, {"pause-old-call": "0.3"})
    gates.run()
    (gates.folder / "pause-old-call").rename(gates.folder / "pause-new-call")
    assert gates.kept() == []


def test_nothing_is_kept_of_a_command_or_for_a_bar_on_time(gates):
    gates.run()
    assert gates.kept(bars=[{"name": "Quick", "metric": "duration_s"}], repeats=1) == []
    command = [sys.executable, toy_server.__file__]
    gates.study["arms"]["baseline"] = {"server": str(gates.folder / "toy.toml"), "command": command}
    assert gates.kept() == gates.kept() == []


def test_nothing_is_kept_of_a_server_that_is_given_a_folder(gates):
    gates.study["arms"]["baseline"]["env"] = {
        "PLUGINS": str(write_files(gates.folder / "plugins", {"a": ""}))
    }
    assert gates.kept() == gates.kept() == []


def test_a_baseline_with_no_preset_is_not_indexed_again_to_choose_its_query(gates):
    typed = {"server": f"{sys.executable} {{build}}/server.py serve {{tree}}"}
    typed["index"] = [f"{sys.executable} {{build}}/server.py index {{tree}}"]
    arms = {name: arm | typed for name, arm in gates.study["arms"].items()}
    gates.run(arms=arms)
    assert len(gates.kept(arms=arms)) == len(QUERIES)
    assert gates.logged("old index") == 0 < gates.logged("new index")


def test_a_build_that_is_slower_only_in_its_tour_is_timed_beside_its_baseline(gates):
    for question in gates.study["targets"]["app"]["questions"]:
        question["queries"] = ["def return"]
    gates.run()
    write_files(gates.folder, {"pause-new-greet": "0.8"})
    tour = gates.run().find(TourRecord, "app", "baseline")
    assert gates.logged("new greet")
    assert {call.seconds is None for call in tour.calls} == {False}


def test_a_new_build_does_not_wait_for_changes_that_its_kept_baseline_never_noticed(gates, monkeypatch):
    monkeypatch.setenv("BENCHLIB_CATCH_UP_S", "0.1")
    monkeypatch.setattr("benchlib.running.tour.catch_up_times", lambda *_: {"edited": None})
    gates.run()
    run = gates.run()
    assert any(trial.kept for trial in run.trials())
    assert [run.find(TourRecord, "app", arm).waited_s for arm in ("baseline", "new")] == [0.1, 0]
