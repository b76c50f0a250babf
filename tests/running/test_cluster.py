import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from polars.testing import assert_frame_equal

import benchlib
from benchlib.running.cluster import ClusterWorkers
from benchlib.running.plan import make_plan
from benchlib.running.start import carry_out
from benchlib.study.records import Reservation
from benchlib.system.errors import BenchlibError
from benchlib.system.processes import end_orphans
from tests.support.processes import kernels_of, wait_for
from tests.support.scripted_model import ScriptedModel
from tests.support.studies import commit_all, run_in_process
from tests.support.upsets import paid_study, standing, three_requests

pytestmark = pytest.mark.slow

UNTIMED = {
    "calls": ["trial", "seq", "tool", "kind", "is_error", "result_chars"],
    "messages": ["trial", "seq", "output_tokens"],
    "sections": ["trial", "path", "chars", "render"],
    "indexes": ["target", "arm", "files", "loc", "nodes"],
}


@contextlib.contextmanager
def dask(*arguments, **variables):
    command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("address", ["http://127.0.0.1:8787", "127.0.0.1:port", "127.0.0.1"])
def test_what_is_no_schedulers_address_is_refused_before_connecting(address):
    with pytest.raises(BenchlibError, match="should be like tcp://"):
        ClusterWorkers(None, address)


def test_a_cluster_that_loses_a_worker_gives_the_frames_of_a_local_run(tmp_path, monkeypatch):
    study = paid_study(tmp_path, targets=2, repeats=2)
    # The run does not store this value, so it has to travel with each block.
    study["arms"]["new"]["env"]["TOY_TOKEN"] = "invented-4711"
    commit_all(tmp_path / "app")
    for target in study["targets"].values():
        target["source"] = (tmp_path / "app").as_uri()
    address_file = tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(three_requests(delay_s=0.1)))
        stack.enter_context(dask("scheduler", "--port", 0, "--scheduler-file", address_file))
        # Only the workers have the key.
        options = ("--scheduler-file", address_file, "--nthreads", 1, "--no-nanny")
        workers = [
            stack.enter_context(dask("worker", *options, BENCHLIB_CACHE=str(cache), **model.environment))
            for cache in (tmp_path / "cache-1", tmp_path / "cache-2")
        ]
        address = json.loads(wait_for(lambda: address_file.exists() and address_file.read_text()))["address"]
        options = {"max_cost": 1000, "scheduler": address, "report": False, "quiet": True}
        with ThreadPoolExecutor() as pool:
            running = pool.submit(carry_out, make_plan(study), tmp_path / "run", **options)

            def is_midway():
                # A block's trial is back while its notebooks are not, and both workers are at work.
                returned = list((tmp_path / "run").glob("trials/*/*/*/*/trial.json"))
                return len(returned) % 4 == 1 and all(kernels_of(worker.pid) for worker in workers)

            wait_for(lambda: running.done() or is_midway())
            workers[0].kill()
            run, _ = running.result()
        with monkeypatch.context() as patch:
            patch.setenv("BENCHLIB_CACHE", str(tmp_path / "cache-1"))
            end_orphans()
        model.script = three_requests()
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        local = run_in_process(study, tmp_path / "local")

    assert_frame_equal(standing(run.folder), standing(local.folder))
    spread, alone = benchlib.load(run.folder), benchlib.load(local.folder)
    for frame, columns in UNTIMED.items():
        assert_frame_equal(getattr(spread, frame).select(columns), getattr(alone, frame).select(columns))
    (lost,) = run.all(Reservation)
    assert 0 < lost.usd <= 8
    assert all(list((tmp_path / cache / "trees").iterdir()) for cache in ("cache-1", "cache-2"))
