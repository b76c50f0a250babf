"""Stands in for codebase-memory-mcp, which no registry has: `recorded_server.py RECORDINGS ARGUMENTS...`.

It refuses flags and arguments that the recorded help and schemas lack, and answers from the recordings.
"""

import json
import os
import sys
from pathlib import Path

RECORDINGS = Path(sys.argv[1])
ANSWERS = {
    "index_status": "express/index_status",
    "search_graph": "chi/search_graph_functions_json",
    "get_code_snippet": "chi/get_code_snippet",
    "trace_path": "chi/trace_path_both",
}


def recorded(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


def result_in(name):
    recording = recorded(f"mcp/{name}")
    return recording.get("result", recording)


def call(name, arguments):
    schema = next(tool["inputSchema"] for tool in result_in("tools_list")["tools"] if tool["name"] == name)
    # Later versions need these, and the recorded one ignores them.
    later = ("format", "diagnostics") if name == "index_status" else ()
    arguments = {key: value for key, value in arguments.items() if key not in later}
    assert set(schema.get("required", ())) <= set(arguments) <= set(schema["properties"]), arguments
    assert all(value in schema["properties"][key].get("enum", [value]) for key, value in arguments.items())
    assert (Path(os.environ["CBM_CACHE_DIR"]) / arguments["project"]).exists(), "no such project"
    return result_in(ANSWERS[name])


def serve():
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        if request["method"] == "tools/call":
            result = call(request["params"]["name"], request["params"]["arguments"])
        else:
            result = result_in(request["method"].replace("/", "_"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def index(words):
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert all(f"  {flag} <" in recorded("cli/index_help")["stdout"] for flag in flags), flags
    (Path(os.environ["CBM_CACHE_DIR"]) / flags["--name"]).touch()
    recording = recorded(f"cli/{os.environ.get('RECORDING', 'index_express')}")
    print(recording["stdout"])
    print(recording["stderr"], file=sys.stderr)
    sys.exit(recording["exit_code"])


runtime = os.environ["CBM_RUNTIME_DIR"]
assert Path(runtime).is_dir() and len(runtime) <= 65, runtime
if sys.argv[2:4] == ["cli", "index_repository"]:
    index(sys.argv[4:])
elif sys.argv[2:4] == ["config", "set"]:
    assert f"  {sys.argv[4]} " in recorded("cli/config_list")["stdout"]
else:
    assert not sys.argv[2:], sys.argv
    serve()
