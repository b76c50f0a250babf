import pytest

from benchlib.runners.bypass_guard import BypassGuard


@pytest.fixture
def doors(tmp_path):
    tree = tmp_path / "work" / "tree"
    return BypassGuard(tree, frozenset({"codegraph"}), (tree / ".codegraph", tmp_path / "work"))


@pytest.mark.parametrize(
    "command",
    [
        "codegraph explore etag",
        "cd lib && timeout 5 /usr/local/bin/codegraph query x | head",
        "npx -y @colbymchenry/codegraph@1.6.1 explore x",
        "sh -c 'codegraph status'",
        "echo etag | xargs codegraph explore",
        "for word in a b; do codegraph explore $word; done",
        'echo "$(codegraph status)"',
        "sqlite3 lib/../.codegraph/codegraph.db .tables",
        "ls ../state",
    ],
)
def test_commands_that_go_round_the_server(doors, command):
    assert doors.tried_by("Bash", {"command": command}, doors.tree)


@pytest.mark.parametrize(
    "command",
    [
        "grep -rn 'a|codegraph' README.md",
        "rg etag --glob '!.codegraph' | sort",
        "cat docs/codegraph.md",
        "nl -ba lib/codegraph.js | awk '/codegraph/'",
        "find . -name '*.js' | xargs grep -l codegraph",
        "for file in lib/codegraph.js; do wc -l $file; done",
        "ls -a . \0 " + "x" * 5000,
    ],
)
def test_commands_that_do_not(doors, command):
    assert doors.tried_by("Bash", {"command": command}, doors.tree) is None


def test_an_index_is_read_when_its_content_is_shown_not_its_name(doors):
    assert doors.seen_in("lib/a.js:1:x\n./.codegraph/config.json:3:etag") == ".codegraph/config.json"
    assert (
        doors.seen_in("./.codegraph:\ncodegraph.db\n./.codegraph/codegraph.db\n.gitignore:1:.codegraph/")
        is None
    )
