"""A small MCP server with a real graph of Python source, and a real parser's blind spots.

It labels a class's functions `Method`. It does not see `async def`, links only calls of a bare name, and
cannot parse a `match` statement, which its index report says. `GRAPH_FAULT` makes its tools misbehave.
"""

import ast
import json
import os
import re
import sys
from pathlib import Path

PRESET = r"""
name = "graph"
query = { tool = "search", arguments = { name = "{query}" } }

[index]
commands = ["{program} index {tree} {data}"]
nodes = '(\d+) nodes'
parse_errors = 'cannot parse (.+)'
writes_tree = false

[serve]
command = "{program} serve {tree} {data}"

[probe.definition]
calls = [{ tool = "search", arguments = { name = "^{symbol_regex}$" } }]
read = [{ pattern = '^\w+ (?P<symbol>\w+) (?P<path>\S+):(?P<line>\d+)$' }]

[probe.callers]
calls = [{ tool = "callers", arguments = { name = "{symbol}" } }]
read = [{ pattern = '^\w+ (?P<symbol>\w+) (?P<path>\S+):(?P<line>\d+)$' }]
"""
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}, "label": {"type": "string"}}}
TOOLS = [{"name": name, "description": name, "inputSchema": SCHEMA} for name in ("search", "callers")]
# No preset knows this one, so only its hint can say that it is safe to call again.
HINTS = {"readOnlyHint": os.environ.get("GRAPH_FAULT") != "no hint"}
TOOLS.append({"name": "cypher", "description": "MATCH", "inputSchema": SCHEMA, "annotations": HINTS})


def graph_arm(folder, preset=PRESET, **settings):
    """An arm that has only this server, which runs from a copy in `folder`."""
    (folder / "graph.toml").write_text(preset)
    (folder / "graph.py").write_text(Path(__file__).read_text())
    command = [sys.executable, str(folder / "graph.py")]
    return {"server": str(folder / "graph.toml"), "command": command, "tools": [], **settings}


def nodes_of(tree):
    for file in sorted(tree.rglob("*.py")):
        try:
            module = ast.parse(file.read_text(), feature_version=(3, 9))
        except SyntaxError:
            print(f"cannot parse {file}")
            continue
        for parent in ast.walk(module):
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.ClassDef):
                    label = "Class"
                elif isinstance(node, ast.FunctionDef):
                    label = "Method" if isinstance(parent, ast.ClassDef) else "Function"
                else:
                    continue
                called = [call.func for call in ast.walk(node) if isinstance(call, ast.Call)]
                calls = [each.id for each in called if isinstance(each, ast.Name)]
                place = f"{file.relative_to(tree).as_posix()}:{node.lineno}"
                yield {"label": label, "name": node.name, "place": place, "calls": calls}


def call(nodes, tool, name="", label=None):
    fault = os.environ.get("GRAPH_FAULT")
    if fault == "errors":
        return {"content": [{"type": "text", "text": "The graph is locked."}], "isError": True}
    if tool == "cypher":
        name, label = "", re.search(r"\(n(?::(\w+))?\)", name)[1]
    if tool == "callers":
        found = [node for node in nodes if name in node["calls"]]
    else:
        found = [node for node in nodes if re.search(name, node["name"]) and label in (None, node["label"])]
    lines = [f"{node['label']} {node['name']} {node['place']}" for node in found if fault != "empty"]
    return {"content": [{"type": "text", "text": "\n".join(lines) or f"0 results for {name}"}]}


def main(mode, tree, data):
    if mode == "index":
        nodes = list(nodes_of(Path(tree)))
        Path(data, "graph.json").write_text(json.dumps(nodes))
        print(f"{len(nodes)} nodes")
        return
    nodes = json.loads(Path(data, "graph.json").read_text())
    for request in map(json.loads, sys.stdin):
        method, given = request["method"], request.get("params", {})
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "graph", "version": "1"}}
            reply = {"result": {"protocolVersion": given["protocolVersion"], **about}}
        elif method == "tools/list":
            reply = {"result": {"tools": TOOLS}}
        elif method == "tools/call":
            reply = {"result": call(nodes, given["name"], **given["arguments"])}
        else:
            reply = {"error": {"code": -32601, "message": "No such thing"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
