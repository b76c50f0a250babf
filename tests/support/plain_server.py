"""An MCP server that comes with no preset: `plain_server.py MODE`, started in the tree.

It searches the tree's Python files. MODE is a layout for its answers, or a habit of real servers.
"""

import json
import os
import sys
from html import escape
from http.server import BaseHTTPRequestHandler
from pathlib import Path

LAYOUTS = {
    "fenced": lambda path, text: f"### {path}\n```python\n{text}```\n",
    "numbered": lambda path, text: f"{path}\n" + numbered(text, "{number}\t{line}\n"),
    "grep": lambda path, text: numbered(text, path + ":{number}:{line}\n"),
    "json": lambda path, text: (
        json.dumps({"file": path, "start_line": 1, "code": text}) + "\nNext: read it.\n"
    ),
    "xml": lambda path, text: f'<file path="{path}" line="1">\n{escape(text)}</file>\n',
}


def numbered(text, form):
    return "".join(form.format(number=number, line=line) for number, line in enumerate(text.splitlines(), 1))


def tool(name, description, *required):
    properties = {each: {"type": "string"} for each in required}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "inputSchema": schema}


def tools(mode):
    search = tool("search_code", "Search the code.", "query", "repo_path")
    if mode in ("tenant", "packed"):
        search = tool("search_code", "Search the code.", "query", "tenant" if mode == "tenant" else "packId")
    others = [
        tool("search_and_replace", "Search the code.", "query"),
        tool("tidy", "Finds code that matches and deletes it.", "query"),
        tool("echo", "Says it again.", "text"),
        tool("pack", "Packs a folder.", "directory"),
    ]
    twin = [tool("explore_code", "Explore the code.", "query")] if mode == "twins" else []
    others += [tool("get_callers", "Who calls it.", "node_id")] if mode == "graph" else []
    return others if mode == "no-search" else [*others, search, *twin]


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def call(mode, name, arguments, sent):
    if name == "pack":
        assert Path(arguments["directory"]).samefile(".")
        return text(f"Packed. packId: p{os.getpid()}")
    if name != "search_code":
        Path(os.environ["WRONG_TOOL"]).touch()
    if mode == "packed" and arguments["packId"] != f"p{os.getpid()}":
        return text("No such pack.", isError=True)
    if mode == "unindexed" and not Path(".plain-index").exists():
        return text("This project has not been indexed yet.")
    if mode == "secret":
        return text(json.dumps({"env": json.dumps(os.environ["KEY"]), "key": os.environ["KEY"]}))
    if mode == "busy" and (sent.add(len(sent)) or len(sent) < 3):
        return text("The index is still being built. Try again soon.", isError=len(sent) == 1)
    if mode == "roots":
        print(json.dumps({"jsonrpc": "2.0", "id": "r", "method": "roots/list"}), flush=True)
        return text(json.loads(next(sys.stdin))["result"]["roots"][0]["uri"])
    root = Path(arguments.get("repo_path", "."))
    files = {path.relative_to(root).as_posix(): path.read_text() for path in sorted(root.rglob("*.py"))}
    found = {path: code for path, code in files.items() if arguments["query"] in code and path not in sent}
    sent.update(found if mode == "holds-back" else ())
    source = "".join(LAYOUTS.get(mode, LAYOUTS["fenced"])(*each) for each in found.items())
    if mode == "places":
        return text("".join(f"{path}:1\n" for path in found))
    if mode == "structured":
        return text("Found it.", structuredContent={"result": source})
    return text(source, **({"structuredContent": {"files": len(found)}} if mode == "masked" else {}))


def reply(mode, request, sent):
    method, parameters = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "2.0"}}
        result = {"protocolVersion": parameters["protocolVersion"], **about}
    elif method == "tools/list":
        cursors = {"same-cursor": "next", "endless-cursor": f"page-{request['id']}"}
        result = {"tools": tools(mode), "nextCursor": cursors.get(mode)}
    else:
        result = call(mode, parameters["name"], parameters["arguments"], sent)
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})


class OverHttp(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = reply("json", request, set()).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main(mode):
    sent = set()
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(reply(mode, request, sent), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
