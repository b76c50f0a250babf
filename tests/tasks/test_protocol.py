"""Which kind of task a question has."""

import pytest

from benchlib.study.questions import Place, Question
from benchlib.tasks.task_kind import kind_named, kind_of

PLACE = Place(path="a.py")


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"kind": "history"}, "history"),
        ({"kind": "callers", "subject": PLACE, "expected": [PLACE]}, "mined"),
        ({"kind": "callers"}, None),
        ({"kind": "mined"}, None),
    ],
)
def test_a_label_alone_does_not_make_a_question_structural(fields, name):
    assert kind_of(Question(id="a", text="?", **fields)) is kind_named(name)
