"""Offers the tools of a running server to an agent's program, as an MCP server on loopback.

Left to start the server itself, the client would hand it the API key, and could not warm it first.
"""

import threading
from collections.abc import Sequence
from typing import Any

from benchlib.agents.agent_trial import AgentTrial
from benchlib.system.errors import BenchlibError

_METHOD_NOT_FOUND, _INTERNAL_ERROR = -32601, -32603

Json = dict[str, Any]


class Relay:
    def __init__(self, trial: AgentTrial, name: str, chosen: Sequence[str] | None) -> None:
        self._name, self._connection, self._halt = name, trial.connection, trial.limits.halt
        listed = self._connection.tools
        self.tools = [_neutral(tool) for tool in listed if chosen is None or tool["name"] in chosen]
        self.listed = threading.Event()

    def answer(self, request: Json) -> Json | None:
        if "id" not in request or "method" not in request:
            return None
        try:
            result = self._result(request["method"], request.get("params") or {})
        except BenchlibError as error:
            self._halt("error", str(error))
            reply = {"error": {"code": _INTERNAL_ERROR, "message": str(error)}}
        else:
            unknown = {"error": {"code": _METHOD_NOT_FOUND, "message": "Method not found"}}
            reply = unknown if result is None else {"result": result}
        return {"jsonrpc": "2.0", "id": request["id"], **reply}

    def _result(self, method: str, parameters: Json) -> Json | None:
        connection = self._connection
        if method == "initialize":
            return {
                "protocolVersion": parameters["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": self._name, "version": connection.server_version or ""},
                **({"instructions": connection.instructions} if connection.instructions else {}),
            }
        if method == "tools/list":
            self.listed.set()
            return {"tools": self.tools}
        if method == "tools/call":
            return connection.call(parameters["name"], parameters.get("arguments") or {}).raw
        return {} if method == "ping" else None


def _neutral(tool: Json) -> Json:
    """Whether tools are deferred is the study's choice: a server that opts out would have a head start."""
    meta = {name: value for name, value in tool.get("_meta", {}).items() if name != "anthropic/alwaysLoad"}
    return {**tool, "_meta": meta}
