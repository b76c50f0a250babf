"""Watching processes that a test started."""

import contextlib
import time

import psutil


def wait_for(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def descendants(pid):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kernels_of(pid):
    def is_kernel(process):
        with contextlib.suppress(psutil.Error):
            return "ipykernel_launcher" in process.cmdline()

    return list(filter(is_kernel, descendants(pid)))
