import pytest

from benchlib.study.loading import read_preset
from benchlib.study.probe_rules import GREP_AND_READ, probing_of
from benchlib.system.errors import BenchlibError
from tests.support.studies import write_files

CALL = 'calls = [{ tool = "t", arguments = { name = "%s" } }]\n'
CALLERS = "[probe.callers]\n" + CALL % "{symbol}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CALLERS + "read = [{ pattern = '(' }]", "no regular expression"),
        (CALLERS + "read = [{ pattern = '(?P<file>.+)' }]", "the group file is none of path"),
        (CALLERS + "read = [{ pattern = '.+' }]", "must yield"),
        (CALLERS + "read = [{ fields = { path = 'file' } }]", "fields needs each"),
        ("[probe.callers]\n" + CALL % "{symbl}", 'did you mean "symbol"'),
        ("[probe.callers]\n" + CALL % "{found_line}", "needs a probe for definition"),
        ("[probe.definition]\n" + CALL % "{path}", "cannot use {path}"),
        ("[probe.caller]\n" + CALL % "{symbol}", "callers"),
    ],
)
def test_a_mistake_in_a_probe_names_its_place(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(BenchlibError, match=r"mine.toml:\d+: probe") as refusal:
        read_preset(tmp_path / "mine.toml")
    assert message in str(refusal.value)


def test_an_edited_baseline_wins(tmp_path):
    assert len(probing_of(None, tmp_path).probe) == 6
    assert list(probing_of(None, write_files(tmp_path, {GREP_AND_READ: CALLERS})).probe) == [
        "callers",
        "ambiguous_callers",
    ]
