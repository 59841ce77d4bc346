"""Frozen functions and Keras models on fed inputs, against what data/record_tensorflow.py recorded."""

import numpy as np
import pytest
from tensorflow_graphs import RECORDS, archive, recorded

from samediff import RangeError, SameDiff, TrainingConfig
from samediff.interop import import_tensorflow
from samediff.training import Adam

CASES = sorted({name.partition("/")[0] for name in archive(RECORDS).namelist()})
QUICK = {"branches", "calls", "lists"}
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def imported(case, **options):
    return import_tensorflow(archive(RECORDS).read(f"{case}/model.pb"), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES]
)
def test_outputs_and_gradients_match_tensorflow_after_saving(case, tmp_path):
    feeds, outputs, gradients = (recorded(case, kind, RECORDS) for kind in ("in", "out", "grad"))
    imported(case).save(tmp_path / "model")
    sd = SameDiff.load(tmp_path / "model")
    for name, result in sd.output(feeds, *outputs).items():
        np.testing.assert_allclose(result, outputs[name], **CLOSE, strict=True, err_msg=name)
    if gradients:
        sd.set_loss_variables([sd.math.sin(sd[name]) for name in outputs if sd[name].dtype == "float32"])
        for name, result in sd.calculate_gradients(feeds, *gradients).items():
            # Each is a sum over many outputs, whose terms cancel.
            margin = 1e-5 * abs(gradients[name]).max()
            np.testing.assert_allclose(result, gradients[name], rtol=1e-4, atol=margin, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["convolutional", "recurrent"])
def test_a_keras_model_takes_any_batch_and_can_be_trained(case):
    x, expected = recorded(case, "in", RECORDS)["x0"], recorded(case, "out", RECORDS)["Identity"]
    sd = imported(case, trainable=True)
    np.testing.assert_allclose(sd["Identity"].eval({"x0": x[[1, 0, 1]]}), expected[[1, 0, 1]], **CLOSE)
    sd.loss.mean_squared_error(sd.placeholder("y", sd["Identity"].shape), sd["Identity"])
    sd.set_training_config(TrainingConfig(updater=Adam(0.02)))
    history = sd.fit({"x0": x, "y": np.roll(expected, 1, -1)}, epochs=30, progress=False)
    assert history.loss[-1] < history.loss[0] * 0.75


def test_the_statistics_of_batch_norms_are_not_trained():
    sd = imported("convolutional", trainable=True)
    of_norms = [v for v in sd.trainable_variables if "batch_normalization" in v.name]
    assert len(of_norms) == 3  # a gain and a bias, and a bias alone
    assert len(sd.trainable_variables) == 3 + 9


def test_an_assertion_inside_a_function_holds():
    with pytest.raises(RangeError, match="i must be positive"):
        imported("branches")["Identity"].eval({"x0": np.ones((3, 4)), "x1": 0})


@pytest.mark.slow
def test_max_iterations_gives_open_loops_a_gradient():
    feeds, outputs = (recorded("open_loops", kind, RECORDS) for kind in ("in", "out"))
    sd = imported("open_loops", max_iterations=20)
    # The loops only multiply by one factor, which is then the slope.
    slopes = sd.grad("Identity_1", "x0").eval(feeds)
    np.testing.assert_allclose(slopes, outputs["Identity_1"] / feeds["x0"], **CLOSE)
