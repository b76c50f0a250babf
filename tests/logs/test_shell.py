import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchlib.logs.call_kinds import files_read, programs_run, shell_kind


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("cat a.py b.py", ["a.py", "b.py"]),
        ("sed -n '10,20p' lib/a.js", ["lib/a.js"]),
        ("sed -n -e 1,5p -e 9p a.py", ["a.py"]),
        ("head -n 40 'my file.py' 2>/dev/null", ["my file.py"]),
        ("tail -n +5 a.py 2>&1 | wc -l", ["a.py"]),
        ("cd src && LC_ALL=C /bin/cat -n a.py | sed -n 1,9p", ["src/a.py"]),
        ("awk -F : 'NR > 3 && /x|y/' a.py", ["a.py"]),
        ("nl -ba a.py | head", ["a.py"]),
        ("git -C . show HEAD:a.py", ["a.py"]),
        ("bash -lc 'cat a.py'", ["a.py"]),
        ("echo start\ncat \\\n  a.py", ["a.py"]),
        ("cat < a.py", ["a.py"]),
    ],
)
def test_reads(command, files):
    assert (shell_kind(command), files_read(command)) == ("read", files)


@pytest.mark.parametrize(
    "command",
    [
        "rg -n 'a|b' src | head -20",
        'grep -rn "cat" .',
        "cd src; find . -name '*.go' | xargs wc -l",
        "ls *.py | xargs grep -l main",
        "git grep -n main",
        "timeout 5 rg main",
        "for f in a b; do grep x $f; done",
        "cat a.py | grep main",
    ],
)
def test_searches(command):
    assert (shell_kind(command), files_read(command)) == ("search", [])


@pytest.mark.parametrize(
    "command",
    [
        "pytest -q | tail -n 20",
        "command -v rg",
        "rg --version",
        "find . -name '*.pyc' -delete",
        "sed -ni 1p a.py",
        "make test 2>&1 |\n grep FAIL",
        "echo 'cat a.py; rg x'",
        "cat > a.py <<'END'\ngrep x y\nEND",
        'git commit -m "$(cat <<\'END\'\nfind the "bug"\nEND\n)"',
        "cat a.py >> b.py",
        "sed -i s/a/b/ a.py",
        "ls -la",
        "git show HEAD",
        "# cat a.py",
        "",
    ],
)
def test_other_commands(command):
    assert shell_kind(command) == "shell"


def test_programs():
    assert programs_run("cd x && A=1 ./bin/sense graph 'a; b' | head") == ["cd", "sense", "head"]


@given(
    st.lists(
        st.sampled_from([*"|;&<>()`'\"\\\n #-", "<<", "cat", "git", "show", "sh", "-c", "cd", "xargs", "a:b"])
    )
)
def test_any_command_has_a_kind(pieces):
    for command in ("".join(pieces), " ".join(pieces)):
        assert shell_kind(command) in ("read", "search", "shell")
        assert shell_kind(command) != "shell" or not files_read(command)
