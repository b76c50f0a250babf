import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchlib.running.plan import make_plan
from benchlib.study.loading import load_study, read_preset
from benchlib.system import resources
from benchlib.system.errors import BenchlibError

STUDY = """\
name = "café"
effort = "high"

[arms.baseline]
server = "codegraph"
version = "1.4.1"

[arms.new]
server = "codegraph"
model = "opus"

[targets.app]
source = "app"

[[targets.app.questions]]
id = "first"
text = "Où?"

[[targets.app.questions]]
id = "second"
text = "Why?"
answer = "lib/**"
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "app").mkdir()

    def write(content):
        path = tmp_path / "study.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_arms_inherit_and_paths_are_relative_to_the_file(write, tmp_path):
    study = make_plan(write(STUDY), model="haiku").study
    assert [(arm.model, arm.effort, arm.version) for arm in study.arms.values()] == [
        ("haiku", "high", "1.4.1"),
        ("opus", "high", read_preset("codegraph").install.version),
    ]
    assert study.targets["app"].source == str(tmp_path / "app")
    assert study.targets["app"].questions[1].answer == ["lib/**"]


def test_the_server_is_named_only_where_builds_are_compared(write):
    assert all(arm.name_server for arm in load_study(write(STUDY)).arms.values())
    guidance = STUDY.replace('version = "1.4.1"', 'instructions = "Prefer the graph."')
    assert not any(arm.name_server for arm in load_study(write(guidance)).arms.values())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(write, encoding, line_end):
    clean = load_study(write(STUDY))
    assert load_study(write(STUDY.replace("\n", line_end).encode(encoding))) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('model = "opus"', 'sever = "x"', 'toml:10: arms.new.sever is not a setting; did you mean "server"?'),
        ('answer = "lib/**"', "anser = []", "toml:22: targets.app.questions[2].anser is not a setting"),
        ('text = "Why?"', "", "toml:19: targets.app.questions[2].text is missing"),
        ('id = "second"', 'id = "First"', 'two questions are named "First"'),
        ('id = "second"', 'id = "../up"', "toml:20: targets.app.questions[2].id"),
        ('effort = "high"', "repeats = 0", "toml:2: repeats: should be greater than or equal to 1"),
        ('effort = "high"', 'baseline = "nw"', 'did you mean "new"?'),
        ('effort = "high"', "effort = “high”", "curly quotes"),
        ('source = "app"', 'source = "gone"', "toml:13: targets.app.source: there is no folder"),
        ('source = "app"', 'source = "npm:git+https://h/r"', "should look like npm:name@version"),
        ('source = "app"', 'source = "https://me:pw@h/r"', "password would be stored"),
        ('version = "1.4.1"', 'version = "latest"', "could mean another build tomorrow"),
        ('version = "1.4.1"', 'ref = "main"', "ref needs a checkout"),
        ('server = "codegraph"\nmodel', 'server = "codegraf"\nmodel', 'toml:9: "codegraf" is no file'),
        ('server = "codegraph"\nmodel', "model", "it has no server"),
        ('effort = "high"', "x = " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
    ],
)
def test_a_mistake_is_named_with_its_place(write, old, new, message):
    with pytest.raises(BenchlibError) as raised:
        make_plan(write(STUDY.replace(old, new)))
    assert message in str(raised.value)


def test_a_wrong_option_is_not_blamed_on_the_file(write):
    with pytest.raises(BenchlibError, match=r"^--repeats: "):
        make_plan(write(STUDY), repeats=0)


def test_a_damaged_study_is_read_or_refused(write):
    lines = STUDY.splitlines(keepends=True)

    @given(st.permutations(lines), st.integers(0, len(STUDY)), st.binary(max_size=4), st.booleans())
    def check(shuffled, cut, junk, reorder):
        text = ("".join(shuffled) if reorder else STUDY).encode()
        with contextlib.suppress(BenchlibError):
            assert load_study(write(text[:cut] + junk + text[cut + 3 :])).arms

    check()


@pytest.mark.parametrize("name", resources.available("studies"))
def test_every_shipped_study_can_be_planned(name):
    assert make_plan(name).trials_per_arm > 0


def test_an_edited_copy_wins_over_the_shipped_one(tmp_path, monkeypatch):
    copied, _ = resources.copy_shipped(tmp_path)
    preset = tmp_path / "data/servers/codegraph.toml"
    preset.write_text(preset.read_text().replace('version = "1.6.1"', 'version = "1.6.0"'))
    assert resources.copy_shipped(tmp_path) == (0, copied)
    monkeypatch.chdir(tmp_path)
    assert read_preset("codegraph").install.version == "1.6.0"
