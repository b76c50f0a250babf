import os
import subprocess
import sys

import pytest
from filelock import FileLock
from pydantic import ValidationError

from benchlib.matching.places import Hit
from benchlib.structure.mining import mine
from benchlib.structure.question_kinds import mark
from benchlib.study.questions import Mining
from benchlib.system.cache import cache_root
from benchlib.system.errors import BenchlibError
from tests.support.real import require
from tests.support.studies import write_files

PACKAGES = ["pyright@1.1.414", "typescript@5.9.3", "typescript-language-server@5.3.0"]
PYTHON = """\
class Door:
    def shut(self): ...

class Trapdoor(Door):
    def shut(self): ...

class Shop:
    def shut(self): ...

def leave(door: Door):
    print("😀", door.shut())

def hide():
    Trapdoor().shut()

def retire(shop: Shop):
    shop.shut()

def untyped(thing):
    thing.shut()
"""
TYPESCRIPT = """\
export class Door {
  shut() {} }

export class Trapdoor extends Door {
  shut() {} }

export class Shop {
  shut() {} }

function leave(door: Door) {
  console.log("😀", door.shut()) }

function hide() {
  new Trapdoor().shut() }

function retire(shop: Shop) {
  shop.shut() }

function untyped(thing: { shut(): void }) {
  thing.shut() }
"""


@pytest.fixture(scope="module")
def programs():
    folder = cache_root() / "test-programs" / "+".join(PACKAGES)
    with FileLock(f"{folder}.lock"):
        if not (folder / "package-lock.json").exists():
            install = [
                require("npm"),
                "install",
                "--prefix",
                folder,
                "--ignore-scripts",
                "--no-audit",
                "--no-fund",
            ]
            subprocess.run([*install, *PACKAGES], check=True, stdin=subprocess.DEVNULL)
    return folder / "node_modules" / ".bin"


def ambiguous(tree, command):
    questions = mine(tree, Mining(kinds=[], language_server=command), 0, [])
    return {question.subject.owner: question for question in questions}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "source", "command"),
    [
        ("a.py", PYTHON, "pyright-langserver --stdio"),
        ("a.ts", TYPESCRIPT, "typescript-language-server --stdio"),
    ],
    ids=["python", "typescript"],
)
def test_a_language_server_tells_the_callers_apart(tmp_path, monkeypatch, programs, path, source, command):
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    questions = ambiguous(write_files(tmp_path, {path: source}), command)
    assert {
        owner: ([place.symbol for place in question.expected], [place.symbol for place in question.tolerated])
        for owner, question in questions.items()
    } == {
        "Door": (["leave"], ["untyped"]),
        # A call through the base class may reach the override.
        "Trapdoor": (["hide"], ["leave", "untyped"]),
        "Shop": (["retire"], ["untyped"]),
    }
    shop = questions["Shop"]
    assert shop.resolved_share == 3 / 4
    assert "`Shop.shut`" in shop.text
    whole_file = mark(shop, "ambiguous_callers", [Hit(path, 1, code=source)])
    assert (whole_file.recall, whole_file.precision, whole_file.f1) == (1, 1 / 3, pytest.approx(1 / 2))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-language-server"], "is not on PATH"),
        ([sys.executable, "-c", "exit('out of luck')"], "(?s)the language server .* failed.*out of luck"),
    ],
)
def test_a_language_server_that_does_not_work_is_an_error(tmp_path, command, message):
    with pytest.raises(BenchlibError, match=message):
        ambiguous(write_files(tmp_path, {"a.py": PYTHON}), command)


def test_the_kind_needs_a_language_server():
    with pytest.raises(ValidationError, match="needs a language_server"):
        Mining(kinds=["ambiguous_callers"])
