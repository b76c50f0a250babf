"""An MCP server that offers the tools in the JSON file that it is given, for tests of odd tools and results.

A call returns its own name and arguments, or with the argument `chars`, lines of that many characters in all.
"""

import json
import sys
from pathlib import Path


def echo_arm(folder, definitions, **settings):
    (folder / "tools.json").write_text(json.dumps(definitions))
    return {"command": [sys.executable, __file__, str(folder / "tools.json")], **settings}


def numbered_lines(chars):
    return "".join(f"line {number} of the result\n" for number in range(chars // 20))[:chars]


def result_of(request, tools):
    parameters = request.get("params", {})
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
        return {"protocolVersion": parameters["protocolVersion"], **about}
    if request["method"] == "tools/call":
        arguments = parameters.get("arguments", {})
        echo = json.dumps([parameters["name"], arguments])
        text = numbered_lines(arguments["chars"]) if "chars" in arguments else arguments.get("text", echo)
        return {"content": [{"type": "text", "text": text}], "isError": arguments.get("fail", False)}
    return {"tools": tools}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = result_of(request, json.loads(Path(sys.argv[1]).read_text()))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
