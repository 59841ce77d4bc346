"""Several devices, and several processes, give the result of one device."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import parallel_worker
import pytest

from samediff import SameDiff, ShapeError
from samediff.training import Checkpoint, Parallel


@pytest.fixture(scope="module")
def on_one_device():
    return parallel_worker.train(parallel_worker.model())


@pytest.fixture
def start():
    started = []

    def start(*arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "JAX_PLATFORMS": "cpu"}
        environment = {name: value for name, value in environment.items() if "proxy" not in name.lower()}
        command = [sys.executable, parallel_worker.__file__, *map(str, arguments)]
        started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def printed(process):
    text, _ = process.communicate(timeout=600)
    assert process.returncode == 0
    return text


def check(path, expected):
    with np.load(path) as found:
        assert set(found) == set(expected)
        for name, value in expected.items():
            np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.slow
def test_four_devices(start, tmp_path, on_one_device):
    text = printed(start(tmp_path))
    assert "label 3 is out of range" in text
    assert text.endswith("{2}\n{3}\n")
    for name in ("data", "sharded", "third"):
        check(tmp_path / f"{name}.npz", on_one_device)


@pytest.mark.slow
def test_two_hosts_resume_after_one_is_killed(start, tmp_path, on_one_device):
    port = free_port()
    first, second = (start(tmp_path, port, host, "killed") for host in (0, 1))
    assert second.wait(600) == -signal.SIGKILL
    first.kill()  # as a scheduler would
    first.wait()
    reached = SameDiff.load(Checkpoint(tmp_path).latest())._training.position.history.steps
    assert reached in (4, 6)  # the first host may have been killed while it saved step 6

    port = free_port()
    for host, process in enumerate([start(tmp_path, port, host, "spared") for host in (0, 1)]):
        assert "The hosts differ in their data" in printed(process)
        check(tmp_path / f"host{host}.npz", on_one_device)


def test_an_axis_that_is_not_there_is_refused():
    with pytest.raises(ShapeError, match="no axis 2"):
        parallel_worker.train(parallel_worker.model(), parallel=Parallel(shard={"body/weights": 2}))
