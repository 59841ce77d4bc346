"""Updaters, schedules and the other settings of `TrainingConfig`."""

import math

import numpy as np
import optax
import pytest
from test_training import classifier, fit, stored

from samediff import ArgumentError, GraphError, NonFiniteError, SameDiff, TrainingConfig, UnknownNameError
from samediff import training as t

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
W, B = rng.normal(size=(3, 2)), rng.normal(size=2)
DATA = {"x": X, "y": Y}


def line(config, dtype="float64", **loss_options):
    sd = SameDiff(seed=0)
    x, y = sd.placeholder("x", (None, 3), dtype), sd.placeholder("y", (None, 2), dtype)
    with sd.name_scope("line"):
        predictions = x @ sd.var("w", W, dtype=dtype) + sd.var("b", B, dtype=dtype)
    sd.loss.mean_squared_error(y, predictions, name="loss", **loss_options)
    sd.set_training_config(config)
    return sd


def gradients(w, b, rows=slice(None)):
    error = X[rows] @ w + b - Y[rows]
    return 2 * X[rows].T @ error / error.size, 2 * error.sum(0) / error.size


def check(sd, w, b, rtol=1e-10):
    np.testing.assert_allclose(sd["line/w"].value, w, rtol=rtol, atol=rtol)
    np.testing.assert_allclose(sd["line/b"].value, b, rtol=rtol, atol=rtol)


def descend(step, steps=5):
    """The weights after some steps on all the data. `step(i, w, b, dw, db)` gives the next ones."""
    w, b = W, B
    for i in range(steps):
        w, b = step(i, w, b, *gradients(w, b))
    return w, b


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-7), ("float32", 1e-4)])  # float32 is packed
@pytest.mark.parametrize(
    ("updater", "name", "settings"),
    [
        (t.Sgd(0.05), "SGD", {}),
        (t.Sgd(0.05, momentum=0.8), "SGD", {"momentum": 0.8}),
        (t.Nesterovs(0.05), "SGD", {"momentum": 0.9, "nesterov": True}),
        (t.Adam(0.05), "Adam", {}),
        (t.AdamW(0.05), "AdamW", {}),
        (t.AMSGrad(0.05, beta2=0.5), "Adam", {"amsgrad": True, "betas": (0.9, 0.5)}),
        (t.AdaMax(0.05), "Adamax", {}),
        (t.Nadam(0.05), "NAdam", {}),
        (t.AdaGrad(0.05, epsilon=0.1), "Adagrad", {"eps": 0.1}),
        (t.AdaDelta(0.05), "Adadelta", {}),
        (t.RmsProp(0.05, epsilon=0.1), "RMSprop", {"eps": 0.1}),
    ],
    ids=str,
)
def test_updaters_follow_pytorch_for_20_steps(updater, name, settings, dtype, rtol):
    torch = pytest.importorskip("torch")
    sd = line(TrainingConfig(updater), dtype)
    fit(sd, DATA, epochs=4, batch_size=4, shuffle=False)

    w, b = (torch.tensor(array, requires_grad=True) for array in (W, B))
    optimizer = getattr(torch.optim, name)([w, b], lr=0.05, **settings)
    for start in [*range(0, 20, 4)] * 4:
        optimizer.zero_grad()
        x, y = (torch.tensor(array[start : start + 4]) for array in (X, Y))
        torch.nn.functional.mse_loss(x @ w + b, y).backward()
        optimizer.step()
    check(sd, w.detach().numpy(), b.detach().numpy(), rtol)


def test_adabelief_follows_its_paper():
    sd = line(TrainingConfig(t.AdaBelief(0.05, epsilon=1e-3)))
    fit(sd, DATA, epochs=20, batch_size=20)
    weights, m, s = [W, B], [0, 0], [0, 0]
    for step in range(1, 21):
        for n, grad in enumerate(gradients(*weights)):
            m[n] = 0.9 * m[n] + 0.1 * grad
            s[n] = 0.999 * s[n] + 0.001 * (grad - m[n]) ** 2 + 1e-3
            weights[n] = weights[n] - 0.05 * m[n] / (1 - 0.9**step) / (
                np.sqrt(s[n] / (1 - 0.999**step)) + 1e-3
            )
    check(sd, *weights)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (t.FixedSchedule(2), [2, 2]),
        (t.ExponentialSchedule(8, 0.5), [8, 4, 2]),
        (t.InverseSchedule(9, 2, power=2), [9, 1, 0.36]),
        (t.StepSchedule(8, 0.5, every=2), [8, 8, 4, 4, 2]),
        (t.PolySchedule(5, 2, power=2, final=1), [5, 2, 1, 1]),
        (t.CosineSchedule(5, 3, final=1), [5, 4, 2, 1, 1]),
        (t.SigmoidSchedule(4, -math.log(3), middle=1), [3, 2, 1]),
        (t.MapSchedule({2: 7, 0: 1}), [1, 1, 7, 7]),
        (t.CycleSchedule(1, 3, length=7, annealing=3), [1, 2, 3, 2, 1, 0.1, 0.01, 1]),
        (t.RampSchedule(t.ExponentialSchedule(8, 0.5), 2), [4, 4, 2]),
        (t.WarmupSchedule(t.ExponentialSchedule(8, 0.5), 2), [4, 8, 8, 4]),
    ],
    ids=str,
)
def test_schedules_give_their_values_and_are_saved(schedule, expected, sd, tmp_path):
    np.testing.assert_allclose(schedule(np.arange(len(expected))), expected)
    sd.set_training_config(TrainingConfig(t.Adam(schedule), groups={"w": t.Group(l2=schedule)}))
    sd.save(tmp_path / "model")
    assert SameDiff.load(tmp_path / "model").training_config == sd.training_config


def test_schedules_count_on_across_calls_start_anew_when_set_and_compile_nothing(sd, compilations):
    sd.set_loss_variables(-(sd.var("w", 0.0) * sd.placeholder("x", (None,))).mean())
    moved = []
    for rate in [1, t.ExponentialSchedule(1, 2), t.ExponentialSchedule(1, 3, per="epoch"), lambda i: i]:
        sd.set_training_config(TrainingConfig(t.Sgd(rate)))
        fit(sd, {"x": [1, 1]}, batch_size=1)
        sd["w"].value = 0
        fit(sd, {"x": [1, 1]}, batch_size=1)
        moved.append(sd["w"].value)
    assert (moved, len(compilations)) == ([1 + 1, 4 + 8, 3 + 3, 2 + 3], 1)
    sd.set_training_config(sd.training_config)
    fit(sd, {"x": [1, 1]}, batch_size=1, epochs=2, resume=True)
    assert sd["w"].value == 2 + 3 + 4 + 5
    sd.set_training_config(TrainingConfig(t.Sgd(lambda i: -i)))
    with pytest.raises(ArgumentError, match=r"gives -1.0 for update 1"):
        fit(sd, {"x": [1, 1]}, batch_size=1)


def shrunk(arrays, limit):
    norm = np.sqrt(sum(np.square(array).sum() for array in arrays))
    return [array * min(1, limit / norm) for array in arrays]


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-10), ("float32", 1e-5)])
@pytest.mark.parametrize(
    ("settings", "directions"),
    [
        (
            {"l1": 0.3, "l2": 0.2},
            lambda ws, gs: [g + 0.3 * np.sign(w) + 0.2 * w for w, g in zip(ws, gs, strict=True)],
        ),
        (
            {"clip_value": 0.4, "clip_norm": 0.7},
            lambda ws, gs: shrunk([np.clip(g, -0.4, 0.4) for g in gs], 0.7),
        ),
        ({"clip_variable_norm": 0.5}, lambda ws, gs: [shrunk([g], 0.5)[0] for g in gs]),
        ({"maximize": True, "l2": 0.2}, lambda ws, gs: [0.2 * w - g for w, g in zip(ws, gs, strict=True)]),
        (
            {"weight_decay": 0.5, "groups": {"line": t.Group(t.Sgd(0.2)), "*/b": t.Group(weight_decay=0)}},
            lambda ws, gs: [2 * (gs[0] + 0.5 * ws[0]), 2 * gs[1]],
        ),
    ],
    ids=["penalties", "clipping", "clipping by variable", "maximising", "groups"],
)
def test_settings_follow_their_formulas(settings, directions, dtype, rtol):
    sd = line(TrainingConfig(t.Sgd(0.1), **settings), dtype)
    fit(sd, DATA, epochs=5, batch_size=20)

    def step(i, w, b, *grads):
        return [
            old - 0.1 * direction for old, direction in zip((w, b), directions((w, b), grads), strict=True)
        ]

    check(sd, *descend(step), rtol)


def test_the_reported_loss_holds_the_penalties_and_the_validation_loss_does_not():
    history = fit(line(TrainingConfig(t.Sgd(0), l1=0.3, l2=0.2)), DATA, validation=DATA)
    plain, weights = np.square(X @ W + B - Y).mean(), np.r_[W.ravel(), B]
    assert history.loss == pytest.approx([plain + 0.3 * abs(weights).sum() + 0.1 * weights @ weights])
    assert history.validation_loss == pytest.approx([plain])


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["mean_by_weight", "sum"])
def test_accumulated_batches_equal_one_large_one_even_across_a_save(reduction, tmp_path):
    rate = t.ExponentialSchedule(0.1, 0.5)
    large = line(TrainingConfig(t.Sgd(rate, momentum=0.5), clip_norm=30), reduction=reduction)
    small = line(TrainingConfig(t.Sgd(rate, momentum=0.5), clip_norm=30, accumulate=3), reduction=reduction)
    fit(large, DATA, epochs=3, batch_size=20)
    fit(small, DATA, epochs=3, max_steps=4)  # in batches of 8, 8 and 4
    small.save(tmp_path / "model")
    small = SameDiff.load(tmp_path / "model")
    fit(small, DATA, epochs=3, resume=True)
    check(small, large["line/w"].value, large["line/b"].value)


@pytest.mark.parametrize("batches", [1, 4])
def test_a_penalty_beside_a_sum_is_accumulated_once(sd, batches):
    w = sd.var("w", 1.0)
    sd.set_loss_variables((sd.placeholder("x", (None,)) * w).sum() + w * w)
    sd.set_training_config(TrainingConfig(t.Sgd(1), accumulate=batches))
    fit(sd, {"x": [1, 2, 3, 4]}, batch_size=4 // batches)
    assert w.value == 1 - (10 + 2)


def test_a_group_can_turn_off_the_decay_of_adamw(sd):
    w, b = sd.var("w", 1.0), sd.var("b", 1.0)
    sd.set_loss_variables((w + b) * sd.constant("zero", 0.0))
    sd.train_step(
        {}, config=TrainingConfig(t.AdamW(0.5, weight_decay=0.5), groups={b: t.Group(weight_decay=0)})
    )
    assert (w.value, b.value) == (0.75, 1)


def test_an_optax_state_outlives_freezing_and_renaming(sd):
    a, b = sd.var("a", 0.0), sd.var("b", 0.0)
    sd.set_loss_variables(-a - b)
    sd.set_training_config(TrainingConfig(optax.sgd(lambda step: step + 1.0, momentum=1.0)))
    for edit in (lambda: sd.freeze(b), lambda: sd.unfreeze(b), lambda: a.rename("c"), lambda: sd.freeze(a)):
        edit()
        sd.train_step({})
    sd.unfreeze(a)
    sd.train_step({})
    # Each step is its number, times the number of steps that the variable has taken part in.
    assert (a.value, b.value) == (1 * 1 + 2 * 2 + 3 * 3 + 5 * 4, 2 * 1 + 3 * 2 + 4 * 3 + 5 * 4)


def test_an_optax_transformation_sees_all_variables_and_its_state_is_saved(tmp_path):
    def config():
        schedule = optax.exponential_decay(0.1, 1, 0.5)
        return TrainingConfig(optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(schedule)))

    sd = line(config())
    fit(sd, DATA, epochs=2, batch_size=20)
    sd.save(tmp_path / "model")
    sd = SameDiff.load(tmp_path / "model")
    with pytest.raises(GraphError, match="set_training_config again"):
        fit(sd, DATA)
    sd.set_training_config(config())
    fit(sd, DATA, epochs=3, batch_size=20)

    def step(i, w, b, *grads):
        return [old - 0.1 * 0.5**i * grad for old, grad in zip((w, b), shrunk(grads, 0.5), strict=True)]

    check(sd, *descend(step), rtol=1e-6)  # Optax's schedules are float32


@pytest.mark.slow
def test_a_line_search_finds_the_least_squares():
    sd = line(TrainingConfig(optax.lbfgs()))
    fit(sd, DATA, epochs=15, batch_size=20)
    best = np.linalg.lstsq(np.c_[X, np.ones(20)], Y)[0]
    check(sd, best[:3], best[3], rtol=1e-6)


def test_a_transformation_that_makes_a_nan_changes_nothing():
    sd = line(TrainingConfig(optax.scale(math.nan)))
    with pytest.raises(NonFiniteError):
        fit(sd, DATA)
    check(sd, W, B)


@pytest.mark.slow
def test_train_step_equals_fit():
    by_fit, by_step = classifier(), classifier()
    data = {"x": X, "y": np.arange(20) % 4}
    assert fit(by_fit, data, epochs=3, batch_size=20, shuffle=False).loss == pytest.approx(
        [by_step.train_step(data) for _ in range(3)]
    )
    assert stored(by_fit) == stored(by_step)


def test_two_players_take_turns_with_their_own_losses_and_updaters(sd):
    a, b = sd.var("a", 1.0), sd.var("b", 2.0)
    game = a * b
    sd.set_training_config(TrainingConfig(t.Sgd(0.5, momentum=0.5)))
    rising = TrainingConfig(t.Adam(1.0), maximize=True)
    assert sd.train_step({}, game, "a") == 2
    assert (a.value, b.value) == (0, 2)
    assert sd.train_step({}, b * 3, [b], config=rising) == 6
    sd.train_step({}, game, a)
    assert (a.value, b.value) == pytest.approx((-0.5 * (0.5 * 2 + 3), 3), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"groups": {"lime": t.Group(l2=1)}}, UnknownNameError, "'lime' holds no variable"),
        ({"l2": -1}, ArgumentError, "l2"),
        ({"clip_norm": 0}, ArgumentError, "clip_norm"),
        ({"updater": optax.sgd(1), "weight_decay": 1}, ArgumentError, "add_decayed_weights"),
    ],
)
def test_bad_settings_are_named(settings, error, words):
    with pytest.raises(error, match=words):
        fit(line(TrainingConfig(**{"updater": t.Sgd()} | settings)), DATA)
