from collections import Counter

import pytest

from benchlib.study.languages import Tally, language_targets
from benchlib.study.schema import Target
from benchlib.system.errors import BenchlibError


def test_all_is_66_languages_in_five_groups_on_54_repositories():
    targets = [Target.model_validate(table) for table in language_targets(["all"]).values()]
    assert Counter(target.group for target in targets) == {"A": 10, "B": 13, "C": 11, "D": 11, "E": 21}
    assert Counter(target.tier for target in targets) == {1: 44, 2: 22}
    assert len({target.source for target in targets}) == 54
    for target in targets:
        assert target.extensions or target.by_content
        assert [question.id for question in target.questions] == [f"Q{n}" for n in range(1, 13)]
        assert all(question.kind and question.tag for question in target.questions)


def test_a_questions_type_follows_its_task_and_not_its_number():
    targets = language_targets(["java", "go", "haskell"])
    assert len({table["questions"][6]["kind"] for table in targets.values()}) == 3


def test_cobol_reads_five_of_its_groups_questions_in_its_own_way():
    go, cobol = (table["questions"] for table in language_targets(["go", "cobol"]).values())
    changed = [ours["id"] for ours, theirs in zip(cobol, go, strict=True) if ours != theirs]
    assert changed == ["Q1", "Q2", "Q3", "Q7", "Q10"]


def test_names_are_taken_as_people_write_them():
    assert list(language_targets(["C++", " Go", "cpp", "vim script"])) == ["cpp", "go", "vimscript"]
    with pytest.raises(BenchlibError, match='did you mean "python"'):
        language_targets(["pyton"])


def test_a_users_file_brings_languages_repositories_and_questions(tmp_path):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours/asked.toml").write_text('[[questions]]\nid = "why"\ntext = "Why?"\n')
    (tmp_path / "ours/list.toml").write_text(
        '[languages.gleam]\ngroup = "D"\nsource = "../app"\nextensions = ".gleam"\n'
        '[languages.odin]\nsource = "git@example.org:a/b.git"\nquestions = "asked.toml"\n'
    )
    gleam, odin = language_targets(["ours/list.toml"], tmp_path).values()
    assert (gleam["source"], len(gleam["questions"])) == (str(tmp_path.resolve() / "app"), 12)
    assert (odin["source"], odin["questions"]) == ("git@example.org:a/b.git", [{"id": "why", "text": "Why?"}])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('group = "F"', r"list.toml:2: odin needs questions"),
        ('extension = ".odin"', r'list.toml:2: .*did you mean "extensions"'),
        ('readings.Q13 = "x"\ngroup = "B"', r"list.toml:2: odin has a reading for Q13"),
    ],
)
def test_a_mistake_in_a_users_file_is_placed(tmp_path, line, message):
    (tmp_path / "list.toml").write_text(f"[languages.odin]\n{line}\n")
    with pytest.raises(BenchlibError, match=message):
        language_targets(["list.toml"], tmp_path)


@pytest.mark.parametrize(("high", "zero", "weak"), [(3, 0, True), (4, 5, False), (12, 6, True)])
def test_weak_is_at_most_three_high_or_at_least_six_empty(high, zero, weak):
    assert Tally(12, high=high, zero_results=zero).is_weak is weak
