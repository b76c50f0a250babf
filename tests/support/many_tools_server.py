"""A server with several tools that sends places and follows edits, with the one change that CHANGE names."""

import json
import os
import re
import sys
from pathlib import Path

import toy_server

CHANGE = os.environ.get("CHANGE", "")
PRESET = """
name = "many"
query = { tool = "search", arguments = { query = "{query}" } }

[index]
commands = ["{program} index"]
nodes = '(\\d+) nodes'
edges = '(\\d+) edges'

[serve]
command = "{program} serve"
reuse_connection = true

[probe.callers]
calls = [{ tool = "find_callers", arguments = { symbol = "{symbol}" } }]
read = [{ each = "callers", fields = { path = "path", line = "line" } }]
"""
ARGUMENTS = {"search": "query", "find_callers": "symbol", "get_outline": "file_path", "delete_file": "path"}
ARGUMENTS["get_source"] = "symbol"
sent = []


def read_tree():
    paths = (path for path in sorted(Path().rglob("*")) if path.suffix in (".py", ".js"))
    dropped = {"no-javascript": ".js", "no-folder": "extras/"}.get(CHANGE, "\0")
    return {str(path): path.read_text().splitlines() for path in paths if dropped not in str(path)}


AT_START = read_tree()


def places(pattern):
    files = AT_START if CHANGE == "stale" else read_tree()
    shift = 2 if CHANGE == "shifted" else 0
    return [
        {"path": path, "line": number + shift} | ({} if CHANGE == "no-signature" else {"signature": line})
        for path, lines in files.items()
        for number, line in enumerate(lines, 1)
        if re.search(pattern, line)
    ]


def source_at(place):
    """Each file ends with its one definition."""
    lines = read_tree()[place["path"]][place["line"] - 1 : -1 if CHANGE == "cut-short" else None]
    return {"path": place["path"], "line": place["line"], "code": "\n".join(lines)}


def call(tool, value):
    if tool == "delete_file":
        Path(os.environ["CALLED"]).touch()
    if tool == "get_outline":
        if CHANGE == "outline-crashes":
            sys.exit("out of luck")
        symbols = [place for place in places("^(def|function) ") if place["path"] == value]
        symbols = [place | {"doc": None if CHANGE == "no-docs" else "It helps."} for place in symbols]
        return {"symbols": symbols, "advice": "Read the files. " * (1000 if CHANGE == "swollen" else 20)}
    if tool == "get_source":
        return {"sources": [source_at(place) for place in places(rf"^(def|function) {re.escape(value)}\(")]}
    uses = places(rf"^ .*\b{re.escape(value)}\(")
    if tool == "find_callers":
        hints = ["Read them.", "Search."][: 1 if CHANGE == "less-advice" else None]
        return {"callers": [] if CHANGE == "no-callers" else uses, "hints": hints}
    if CHANGE == "second-call-crashes" and sent:
        sys.exit("out of luck")
    names = value.split() if CHANGE == "reads-sentences" else [value]
    found = places(rf"^(def|function) ({'|'.join(map(re.escape, names))})\(") + uses
    found = [place for place in found if CHANGE != "holds-back" or place not in sent]
    sent.extend(found)
    return {"results": found[::-1] if CHANGE == "reversed" else found, "advice": "Read the files. " * 20}


def listed(tool, argument):
    needed = [argument, *["depth"] * (CHANGE == "new-argument" and tool == "get_outline")]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in needed}}
    return {"name": tool, "description": tool.replace("_", " "), "inputSchema": schema | {"required": needed}}


def answer(request):
    if request["method"] == "tools/list":
        gone = "get_outline" if CHANGE == "no-outline" else None
        return {"tools": [listed(*each) for each in ARGUMENTS.items() if each[0] != gone]}
    if request["method"] != "tools/call":
        return toy_server.answer(None, request)
    tool, arguments = request["params"]["name"], request["params"]["arguments"]
    if CHANGE == "noisy":
        print("INFO searching")
    return {"content": [{"type": "text", "text": json.dumps(call(tool, arguments[ARGUMENTS[tool]]))}]}


if __name__ == "__main__":
    if sys.argv[1] == "index":
        print(f"40 nodes, {0 if CHANGE == 'no-edges' else 90} edges")
    elif CHANGE == "no-start":
        sys.exit("No module named 'graph'")
    else:
        for request in map(json.loads, sys.stdin):
            if "id" in request:
                print(
                    json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": answer(request)}), flush=True
                )
