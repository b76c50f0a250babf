"""A small MCP server on standard input and output that starts in milliseconds.

`toy_server.py index TREE` writes TREE/.toy; `toy_server.py serve TREE` offers `lookup`, which sends each file
that has a word of the query. The queries `die`, `hang` and `environment` do what they say.
"""

import json
import os
import sys
import time
from pathlib import Path

MAX_FILES = 10

PRESET = """
name = "toy"
query = { tool = "lookup", arguments = { query = "{query}" } }

[build]
commands = ["cp server.py built.py"]
program = "{python} {build}/built.py"

[index]
commands = ["{program} index {tree}"]
nodes = 'indexed (\\d+)'
files = [".toy"]

[serve]
command = "{program} serve {tree}"
"""
TOOL = {
    "name": "lookup",
    "description": "The files that have a word of the query.",
    "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}


def toy_arm(folder, **settings):
    """An arm that runs this file, with its preset written to `folder`."""
    (folder / "toy.toml").write_text(PRESET)
    return {"server": str(folder / "toy.toml"), "command": [sys.executable, __file__], **settings}


def lookup(tree, query):
    if query == "die":
        sys.exit("toy: out of luck")
    if query == "hang":
        time.sleep(600)
    if query == "environment":
        return json.dumps(dict(os.environ))
    names = [n for n in json.loads((tree / ".toy").read_text()) if set(query.split()) & words(tree / n)]
    limit = int(os.environ.get("TOY_MAX_FILES", MAX_FILES))
    return "".join(section(tree, name) for name in names[:limit]) or "Nothing found."


def words(path):
    return set("".join(c if c.isalnum() or c == "_" else " " for c in path.read_text()).split())


def section(tree, name):
    lines = (tree / name).read_text().splitlines()
    code = "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))
    return f"**`{name}`** — matched\n\n```python\n{code}\n```\n\n"


def answer(tree, request):
    if request["method"] == "initialize":
        return {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "toy", "version": "1"},
            "instructions": "Look things up before reading.",
        }
    if request["method"] == "tools/list":
        return {"tools": [TOOL]}
    if request["method"] == "tools/call" and request["params"]["name"] == "lookup":
        return {"content": [{"type": "text", "text": lookup(tree, request["params"]["arguments"]["query"])}]}
    return None


def main(mode, tree):
    if mode == "index":
        names = sorted(path.relative_to(tree).as_posix() for path in tree.rglob("*.py"))
        (tree / ".toy").write_text(json.dumps(names))
        print(f"indexed {len(names)} files")
        return
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(tree, request)
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such thing"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
