"""Starts a Python server without importing its libraries each time, which is most of what a start costs.

    python forking_python.py listen SOCKET LIBRARY...
    python -S forking_python.py run SOCKET FOLDER MODULE ARGUMENT...

`run` has the listener fork, and call `MODULE.main()` from FOLDER with the caller's streams and variables.
If LINES_RUN names a file, each line of FOLDER that runs is added to it. This needs only the standard library.
"""

import importlib
import json
import os
import signal
import socket
import sys
import threading
import traceback
from types import FrameType
from typing import Any


def listen(address: str, *libraries: str) -> None:
    for library in libraries:
        importlib.import_module(library)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:  # type: ignore[arg-type]
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as caller:
                if os.fork() == 0:
                    _serve(caller)


def _serve(caller: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    request, streams, _, _ = socket.recv_fds(caller, 2**17, 3)
    cwd, variables, folder, module, *arguments = json.loads(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[0], sys.argv = folder, [module, *arguments]
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()
    if path := variables.get("LINES_RUN"):
        _trace(folder, path)
    code = 1
    try:
        code = importlib.import_module(module).main() or 0
    except SystemExit as ending:
        code = int(bool(ending.code))
    except BaseException:
        traceback.print_exc()
    finally:
        if not sys.stdout.closed:
            sys.stdout.flush()
        caller.send(bytes([code]))
        os._exit(code)


def _end_with(caller: socket.socket) -> None:
    caller.recv(1)
    os.killpg(0, signal.SIGKILL)


def _trace(folder: str, path: str) -> None:
    seen, log = set(), os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(frame: FrameType, event: str, argument: object) -> Any:
        place = frame.f_code.co_filename, frame.f_lineno
        if not place[0].startswith(folder):
            return None
        if place not in seen:
            seen.add(place)
            os.write(log, f"{place[0].removeprefix(folder + '/')}:{place[1]}\n".encode())
        return note

    sys.settrace(note)
    threading.settrace(note)


def run(address: str, *command: str) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.connect(address)
        request = json.dumps([os.path.realpath("."), dict(os.environ), *command])
        socket.send_fds(listener, [request.encode()], [0, 1, 2])
        sys.exit((listener.recv(1) or [1])[0])


if __name__ == "__main__":
    {"listen": listen, "run": run}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
