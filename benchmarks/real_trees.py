"""What the benchmarks of source reading share: real trees, and Universal Ctags' view of them."""

import json
import subprocess
import sys
from pathlib import Path

from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_tree

# Python, JavaScript, TypeScript, C, Rust and Java. Go and Ruby are in neither registry: name a folder.
SOURCES = [
    "pypi:httpie==3.2.4",
    "npm:express@5.3.0",
    "npm:fastify@5.12.10",
    "npm:@trpc/server@11.25.2",
    "pypi:psutil==7.0.0",
    "pypi:jiter==0.10.0",
    "pypi:jpype1==1.5.2",
]


def trees(default: list[str] = SOURCES) -> dict[str, Path]:
    """The sources on the command line (folders, `npm:`, `pypi:` or git URLs), or else the default ones."""
    return {
        source: Path(source).resolve() if Path(source).is_dir() else fetch_tree(Target(source=source)).path
        for source in sys.argv[1:] or default
    }


def ctags(tree: Path) -> list[dict]:
    """Each tag's `name`, `path`, `line`, `kind` and `language`, and `end` where Ctags knows it."""
    command = [
        "ctags",
        "--options=NONE",
        "--recurse",
        "--output-format=json",
        "--fields=+neKl",
        "--excmd=number",
    ]
    command += ["--languages=Python,JavaScript,TypeScript,Go,Java,Rust,C,Ruby,Perl,Kotlin", "--map-C=+.h"]
    command += ["--map-Ruby=+(Rakefile)", "--map-Ruby=+.rake"]
    command += ["--exclude=dist", "--exclude=node_modules", "--exclude=*.min.js", "--extras=-{anonymous}"]
    output = subprocess.run(command, cwd=tree, capture_output=True, check=True).stdout
    return [tag for line in output.splitlines() if (tag := json.loads(line))["_type"] == "tag"]
