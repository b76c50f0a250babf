import pytest

from benchlib.agents.bypass_guard import BypassGuard
from benchlib.system.sandbox import Sandbox


@pytest.fixture
def guard(tmp_path):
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
        """awk 'BEGIN { system("codegraph explore etag") }'""",
        """awk 'BEGIN { while (("codegraph status" | getline line) > 0) print line }'""",
        """awk '{ print $1 | "codegraph explore" }' words.txt""",
        r'awk "BEGIN { system(\"codegraph\") }"',
        "sed -n '1e codegraph status' README.md",
        "echo etag | sed 's/^/codegraph explore /e'",
        "git -c alias.x='!codegraph status' x",
        "git grep -Ocodegraph etag",
        "rg --pre=codegraph etag",
        r"find . -ok codegraph explore {} \;",
        "echo codegraph status | sh",
    ],
)
def test_commands_that_go_round_the_server(guard, command):
    assert guard.tried_by("Bash", {"command": command}, guard.tree)


@pytest.mark.parametrize(
    "command",
    [
        "grep -rn 'a|codegraph' README.md",
        "rg etag --glob '!.codegraph' | sort",
        "cat docs/codegraph.md",
        "awk -F'|' '/codegraph|other/ { print $1 }' README.md",
        "sed -n -e '/the codegraph/p' README.md",
        "git grep -c codegraph",
        "nl -ba lib/codegraph.js | awk '/codegraph/'",
        "find . -name '*.js' | xargs grep -l codegraph",
        "for file in lib/codegraph.js; do wc -l $file; done",
        "ls -a . \0 " + "x" * 5000,
    ],
)
def test_commands_that_do_not(guard, command):
    assert guard.tried_by("Bash", {"command": command}, guard.tree) is None


def test_an_agent_that_writes_may_run_files_that_are_named_like_the_servers_program(tmp_path):
    guard = BypassGuard(tmp_path, frozenset({"index"}), (), Sandbox(tmp_path, tmp_path / "scratch"))
    commands = ["node index.js", "npx mocha test/index.js", "pytest -k index", "node /opt/server/index.js"]
    tried = [guard.tried_by("Bash", {"command": command}, tmp_path) for command in commands]
    assert tried == [None, None, None, "/opt/server/index.js"]


def test_an_index_is_read_when_its_content_is_shown_not_its_name(guard):
    assert guard.seen_in("lib/a.js:1:x\n./.codegraph/config.json:3:etag") == ".codegraph/config.json"
    assert (
        guard.seen_in("./.codegraph:\ncodegraph.db\n./.codegraph/codegraph.db\n.gitignore:1:.codegraph/")
        is None
    )
