"""Listeners, checkpoints and resuming."""

import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from test_training import DATA, X, Y, classifier, fit, stored

from samediff import ArgumentError, GraphError, NonFiniteError, SameDiff, SameDiffWarning, TrainingConfig
from samediff.training import (
    Checkpoint,
    EarlyStopping,
    Evaluation,
    Listener,
    MapSchedule,
    Recorder,
    Sgd,
    TensorBoard,
    loop,
)

EVENTS = [name for name, value in vars(Listener).items() if callable(value) and not name.startswith("_")]


@pytest.fixture
def walker(sd):
    """Each step on an x of 1 adds 1 to `w`. The validation loss, on an x of 0, is least at w = 3."""
    w, x = sd.var("w", 0.0), sd.placeholder("x", (None,))
    sd.set_loss_variables(((1 - x) * (w - 3) ** 2 - x * w).mean())
    sd.set_training_config(TrainingConfig(Sgd(1)))
    return sd


def walk(sd, epochs, *listeners, steps=1, **options):
    return fit(
        sd,
        {"x": np.ones(steps)},
        epochs=epochs,
        batch_size=1,
        validation={"x": [0]},
        listeners=listeners,
        **options,
    )


def test_events_come_in_order_and_see_the_current_model(walker):
    seen = []

    def noting(event):
        return lambda self, at, *rest: seen.append((event, at.epoch, at.step, float(at.sd["w"].value), *rest))

    settings = {"every": 2, "activations": ["w"], "gradients": ["w"]}
    walk(
        walker,
        1,
        type("Noting", (Listener,), {event: noting(event) for event in EVENTS} | settings)(),
        steps=2,
    )
    assert seen == [
        ("operation_start", 0, 0, 0),
        ("epoch_start", 1, 0, 0),
        ("steps_done", 1, 1, 0, [0]),
        ("iteration_start", 1, 2, 1),
        ("activation_available", 1, 2, 1, "w", 1),
        ("gradient_available", 1, 2, 1, "w", -1),
        ("steps_done", 1, 2, 1, [-1]),
        ("pre_update", 1, 2, 1, "w", -1),
        ("iteration_done", 1, 2, 2),
        ("validation_done", 1, 2, 2),
        ("epoch_end", 1, 2, 2),
        ("operation_end", 1, 2, 2),
    ]


@pytest.mark.slow
def test_watching_shows_the_real_step_and_changes_nothing():
    class Checking(Listener):
        every = 3

        def iteration_done(self, at):
            name = at.sd.loss_variables[0].name
            np.testing.assert_allclose(at.output(name)[name], at.loss, rtol=1e-5)  # the same dropout

    watched, plain, recorder = classifier(), classifier(), Recorder("body", "head/bias", every=5)
    assert fit(watched, epochs=2, listeners=[Checking(), recorder]) == fit(plain, epochs=2)
    assert stored(watched) == stored(plain)
    assert {step: array.shape for step, array in recorder.recorded_activations["body"].items()} == {
        5: (8, 8),
        10: (8, 8),
    }
    assert list(recorder.recorded_gradients["head/bias"]) == [5, 10]


def test_listeners_of_epochs_leave_the_device_loop_whole(walker, tmp_path, monkeypatch):
    walk(walker, 1, steps=100)  # now the pace is known
    launch, counts = loop.Loop.launch, []
    monkeypatch.setattr(loop, "CALL_SECONDS", 1e3)
    monkeypatch.setattr(loop.Loop, "launch", lambda self, *a: counts.append(a[1].steps) or launch(self, *a))
    walk(walker, 2, Checkpoint(tmp_path), EarlyStopping(), TensorBoard(tmp_path), steps=100, progress=True)
    assert counts[-2:] == [100, 1]


def test_a_listener_can_change_the_model_and_stop(walker):
    class Meddling(Listener):
        def epoch_end(self, at):
            at.sd.set_training_config(TrainingConfig(Sgd(10)))
            at.sd["w"].value += 100
            with pytest.raises(GraphError, match="belong to a step"):
                at.output("w")

        def iteration_start(self, at):
            if at.step == 4:
                at.stop()

    history = walk(walker, 5, Meddling(), steps=2)
    assert (walker["w"].value, history.steps, len(history.loss)) == (112, 3, 2)


def test_early_stopping_restores_the_best_also_after_a_failure_or_a_resume(walker, tmp_path):
    stopping, failing, cut = EarlyStopping(2, restore_best=True), walker.dup(), walker.dup()
    assert walk(walker, 20, stopping).validation_loss == [4, 1, 0, 1, 4]
    assert (walker["w"].value, stopping.best_epoch) == (3, 3)
    assert walk(walker, 20, stopping, resume=True).steps == 5

    failing.set_training_config(TrainingConfig(Sgd(MapSchedule({0: 1, 4: 1e30}))))
    with pytest.raises(NonFiniteError):
        walk(failing, 20, EarlyStopping(9, restore_best=True))
    assert failing["w"].value == 3

    walk(cut, 4, Checkpoint(tmp_path), stopping)
    cut = SameDiff.load(Checkpoint(tmp_path).latest())
    assert (walk(cut, 20, stopping, resume=True).steps, cut["w"].value) == (5, 3)


def test_restoring_the_best_does_not_disturb_a_resumed_run(walker, tmp_path):
    listeners = EarlyStopping(9, restore_best=True), Checkpoint(tmp_path, every_epochs=100)
    walk(walker, 4, *listeners, steps=2, max_steps=7)
    cut = SameDiff.load(listeners[1].latest())  # written as `fit` ended
    assert cut["w"].value == 2
    assert walk(cut, 4, *listeners, steps=2, resume=True).validation_loss == [1, 1, 9, 25]
    assert cut["w"].value == 2
    cut["w"].rename("v")
    with pytest.raises(GraphError, match="no longer has"):
        walk(cut, 5, *listeners, steps=2, resume=True)


def test_a_resume_that_cannot_be_the_same_run_is_pointed_out(walker):
    batches = ({"x": [x]} for x in range(9))
    fit(walker, batches, max_steps=2)
    with pytest.warns(SameDiffWarning, match="does not begin as it did"):
        fit(walker, batches, resume=True)
    with pytest.warns(SameDiffWarning, match="nothing to resume"):
        fit(walker, {"x": [1]}, resume=True)
    with pytest.warns(SameDiffWarning, match="validation loss is nan"):
        assert list(dict(fit(walker, {"x": [1]}, validation={"x": [np.nan]}))) == ["loss", "validation_loss"]


def test_checkpoints_keep_the_last_and_the_best_and_spare_other_runs(walker, tmp_path):
    def weights():
        return [
            (path.name.split("-")[0], SameDiff.load(path)["w"].value) for path in sorted(tmp_path.iterdir())
        ]

    checkpoint = Checkpoint(tmp_path, keep_last=2, keep_best=True)
    assert checkpoint.latest() is None
    walk(walker, 6, checkpoint)
    assert weights() == [("best", 3), ("checkpoint", 5), ("checkpoint", 6)]
    walk(SameDiff.load(checkpoint.latest()), 7, checkpoint, resume=True)
    walk(walker, 3, Checkpoint(tmp_path, keep_last=1))
    assert weights() == [("best", 3), ("checkpoint", 6), ("checkpoint", 7), ("checkpoint", 9)]
    assert SameDiff.load(checkpoint.best())["w"].value == 3


def test_tensorboard_logs(walker, tmp_path):
    walk(walker, 2, TensorBoard(tmp_path, loss_every=3, gradients=["w"], every=4), steps=2)
    (file,) = tmp_path.iterdir()
    data, found = file.read_bytes(), set()
    while data:  # a record is a length, its checksum, an event and its checksum
        (length,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        found |= {
            (v.tag, event.step, v.histo.sum if v.HasField("histo") else v.simple_value)
            for v in event.summary.value
        }
    losses = {("epoch/loss", 1, -0.5), ("epoch/loss", 2, -2.5), ("step/loss", 3, -2)}
    assert found == losses | {("epoch/validation_loss", epoch, 1) for epoch in (1, 2)} | {
        ("gradients/w", 4, -1)
    }


@pytest.mark.parametrize("form", ["arrays", pytest.param("iterable", marks=pytest.mark.slow)])
def test_resuming_is_exact_from_any_step(form, tmp_path):
    def in_the_epochs_order(epoch):
        for rows in np.array_split(np.random.default_rng(epoch).permutation(50), 7):
            yield {"x": X[rows], "y": Y[rows]}

    data = DATA if form == "arrays" else in_the_epochs_order
    options = {"epochs": 3, "validation": DATA, "metrics": [Evaluation("y", "head")], "resume": True}
    whole, cut = classifier(), classifier()
    expected = fit(whole, data, **options)
    for steps in (0, 4, 7):
        assert fit(cut, data, max_steps=steps, **options).steps == steps
    fit(cut, data, max_steps=10, **options)
    cut.save(tmp_path / "model")
    cut = SameDiff.load(tmp_path / "model")
    with pytest.raises(ArgumentError, match="under way"):
        fit(cut, DATA, **options | {"batch_size": 5})
    assert (fit(cut, data, **options), stored(cut)) == (expected, stored(whole))


SCRIPT = """
import signal, sys
import numpy as np
from samediff import SameDiff, TrainingConfig
from samediff.training import Checkpoint, Listener, Sgd

class Ready(Listener):
    def steps_done(self, at, losses):
        if at.step > 3 and not at.memory.get("said"):
            print("ready", flush=True)
            at.memory["said"] = True

signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore Ctrl-C
sd = SameDiff()
sd.set_loss_variables(-(sd.var("w", shape=(2000, 2000)) * sd.placeholder("x", (None, 1, 1))).sum())
sd.set_training_config(TrainingConfig(Sgd(1)))
listeners = [Ready(), *(Checkpoint(folder, every_steps=1, keep_last=1) for folder in sys.argv[1:])]
data = {"x": np.ones((10**6, 1, 1))}
try:
    sd.fit(data, batch_size=1, listeners=listeners, progress=False)
except KeyboardInterrupt:
    steps = sd.fit(data, batch_size=1, resume=True, max_steps=0, progress=False).steps
    print(steps, *np.unique(sd["w"].value).astype(int))
"""


def start_training(*arguments):
    process = subprocess.Popen(
        [sys.executable, "-c", SCRIPT, *arguments],
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.slow
def test_a_real_ctrl_c_leaves_a_whole_step():
    with start_training() as process:
        process.send_signal(signal.SIGINT)
        steps, weight = process.stdout.read().split()
    assert steps == weight


@pytest.mark.slow
def test_a_process_that_is_killed_while_saving_leaves_a_whole_checkpoint(tmp_path):
    with start_training(tmp_path) as process:
        while not list(tmp_path.glob(".saving-*/*")):
            time.sleep(0.001)
        process.kill()
    sd = SameDiff.load(Checkpoint(tmp_path).latest())
    history = fit(sd, {"x": np.ones((10**6, 1, 1))}, batch_size=1, resume=True, max_steps=0)
    assert np.unique(sd["w"].value).tolist() == [history.steps]
