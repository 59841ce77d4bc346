"""What `fit`, `evaluate` and `predict` read."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from test_training import DATA, X, Y, classifier, fit, stored

from samediff import ArgumentError, DTypeError, FeedError, RangeError, ShapeError, TrainingConfig
from samediff.training import ROC, Evaluation, EvaluationBinary, Sgd

STARTS = range(0, 50, 8)


def batches():
    return ({"x": X[n : n + 8], "y": Y[n : n + 8]} for n in STARTS)


def reusing_its_arrays():
    x, y = np.empty((8, 3), "float32"), np.empty(8, "int32")
    for batch in batches():
        count = len(batch["y"])
        x[:count], y[:count] = batch.values()
        yield x[:count], y[:count]
        yield x[:0], y[:0]


def with_names(sd):
    sd.set_training_config(dataclasses.replace(sd.training_config, features="x", labels=sd["y"]))
    return sd


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.mark.slow
def test_every_form_of_data_gives_the_same_result(tmp_path):
    frame = pd.DataFrame(X).assign(label=Y).set_axis(range(99, 49, -1))
    forms = [
        DATA,
        (X, Y),
        (frame[[0, 1, 2]], frame["label"]),
        (X.tolist(), Y.tolist()),
        [batch | {"id": ["a"]} for batch in batches()],
        {"x": frame[[0, 1, 2]], "y": frame["label"]},
        {
            "x": mapped(tmp_path / "x.npy", np.asfortranarray(X)),
            "y": mapped(tmp_path / "y.npy", Y.astype("int32")),
        },
        list(batches()),
        batches,
        lambda epoch: batches(),
        reusing_its_arrays,
    ]
    start, results = with_names(classifier()), []
    sd = start.dup()
    for data in forms:
        sd._graph.randomness.draws, sd._training.kept = 0, {}  # one model, so that it is compiled once
        for name, value in stored(start).items():
            sd[name].value = value
        results.append([*fit(sd, data, epochs=2, shuffle=False).loss, *sd["head/bias"].value])
    np.testing.assert_allclose(results, [results[0]] * len(forms), rtol=1e-5)


@pytest.mark.slow
def test_a_pytorch_data_loader():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), 8)
    expected = fit(classifier(), epochs=2, shuffle=False).loss
    assert fit(with_names(classifier()), loader, epochs=2).loss == pytest.approx(expected, rel=1e-5)


@pytest.fixture
def counter(sd):
    """Each step takes the sum of its batch off `w`."""
    sd.set_loss_variables((sd.var("w", 0.0) * sd.placeholder("x", (None, None))).sum())
    sd.set_training_config(TrainingConfig(Sgd(1)))
    return sd


def test_a_table_may_have_other_columns(sd):
    sd.set_loss_variables((sd.var("w", 0.0) * sd.placeholder("price", (None,))).sum())
    sd.set_training_config(TrainingConfig(Sgd(1)))
    fit(sd, pd.DataFrame({"name": ["a", "b"], "price": [1, 2], "w": [5, 5]}))
    assert sd["w"].value == -3


def test_batches_of_varying_length_compile_once_for_each_shape(counter, compilations):
    fit(counter, [{"x": np.ones((2, length))} for length in (3, 3, 5, 3, 5, 5)], epochs=2)
    assert (counter["w"].value, len(compilations)) == (-96, 2)


def test_a_used_up_iterator_is_an_error(counter):
    iterator = iter([{"x": [[1]]}] * 3)
    with pytest.raises(ArgumentError, match="used up after one epoch"):
        fit(counter, iterator, epochs=2)
    assert fit(counter, iterator, max_steps=2).steps + fit(counter, iterator).steps == 3
    with pytest.raises(ArgumentError, match="gave no batch"):
        fit(counter, iterator)
    assert counter["w"].value == -3


@pytest.mark.slow
def test_the_batches_before_a_failure_are_kept(counter):
    def failing():
        yield from [{"x": [[1]]}] * 7
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="disk"):
        fit(counter, failing)
    assert counter["w"].value == -7
    sd = classifier()
    with pytest.raises(RangeError, match=r"step 8; the weights are those from before"):
        fit(sd, [*batches(), {"x": X[:8], "y": np.full(8, 4)}])
    assert stored(sd) != stored(classifier())


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        (X, DTypeError, "must map placeholders"),
        ((X, Y), FeedError, "features='x'"),
        ([DATA, {"x": X[:, :2], "y": Y}], ShapeError, "batch 2"),
    ],
)
def test_data_of_the_wrong_form_is_explained(data, error, words):
    with pytest.raises(error, match=words):
        fit(classifier(), data)


@pytest.mark.parametrize("form", ["file", "generator"])
def test_memory_stays_flat(counter, form, tmp_path):
    rows, width = 1 << 15, 1 << 11  # 256 MB as float32
    file = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "uint8", (rows, width))
    file[:, 0] = 1
    tracemalloc.start()
    fit(counter, {"x": file} if form == "file" else ({"x": x} for x in np.split(file, 512)), batch_size=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counter["w"].value == -rows
    assert peak < 100e6


@pytest.mark.slow
def test_no_result_depends_on_the_batch_size():
    sd = classifier()
    logits, before = sd["head"].eval(DATA), stored(sd)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    for data, batch_size in [(DATA, 7), (DATA, 100), (batches, 1)]:
        np.testing.assert_allclose(sd.predict(data, "head", batch_size=batch_size)["head"], logits, atol=1e-6)
        classes, curves = sd.evaluate(data, Evaluation("y", "head"), ROC("y", "head"), batch_size=batch_size)
        assert classes.accuracy == metrics.accuracy_score(Y, logits.argmax(1))
        assert curves.scores()["auc"] == pytest.approx(
            metrics.roc_auc_score(Y, probabilities, multi_class="ovr")
        )
    assert stored(sd) == before


def test_logits_are_taken_as_such_only_for_the_function_that_they_are_meant_for(sd):
    x, y = sd.placeholder("x", (None, 3)), sd.placeholder("y", (None, 3))
    sd.loss.sigmoid_cross_entropy(y, x)
    data = {"x": X, "y": X > 0}
    assert sd.evaluate(data, EvaluationBinary(y, x)).accuracy == 1
    with pytest.raises(ValueError, match="logits"):
        sd.evaluate(data, EvaluationBinary(y, sd.nn.log_softmax(x)))


def test_predict_refuses_what_has_no_row_for_each_example(sd):
    x = sd.placeholder("x", (None, 3))
    for output in (x.mean(), x.mean(0)):
        with pytest.raises(ShapeError, match="row for each example"):
            sd.predict({"x": X}, output)


@pytest.mark.slow
def test_the_history_has_metrics_for_training_and_validation():
    sd = classifier()
    sd.freeze("body")
    held_out = {"x": X[:13], "y": Y[:13]}
    history = fit(sd, epochs=2, validation=held_out, metrics=[Evaluation("y", "head")])
    found = sd.output(held_out, "head", *sd.loss_variables)
    assert history.validation_loss[-1] == pytest.approx(found[sd.loss_variables[0].name], rel=1e-6)
    assert history.validation_loss[-1] == pytest.approx(sd.evaluate(held_out))
    assert history["validation_accuracy"][-1] == (found["head"].argmax(1) == Y[:13]).mean()
    assert [len(axes.lines[0].get_xdata()) for axes in history.plot().axes] == [2, 2, 2]


def test_training_metrics_count_each_example_once(sd):
    logits = sd.identity(sd.placeholder("x", (None, 3)) * sd.var("w", 1.0), name="logits")
    sd.loss.sparse_softmax_cross_entropy(sd.placeholder("y", (None,), "int32"), logits)
    sd.set_training_config(TrainingConfig(Sgd(0)))
    history = fit(sd, {"x": X, "y": Y % 3}, epochs=2, metrics=[Evaluation("y", "logits")])
    assert history.metrics["accuracy"] == [(X.argmax(1) == Y % 3).mean()] * 2
