"""`sd.random`: distributions, seeds, gradients and bounds."""

import numpy as np
import pytest
from scipy import special, stats

from samediff import DTypeError, RangeError, SameDiff, ShapeError
from samediff.autograd import check_gradients

N = 50_000
LOGITS = np.array([0, -np.inf, 1, -1], "float32") + 1000
CLASSES = stats.rv_discrete(values=(range(4), special.softmax(LOGITS.astype(float))))


def assert_follows(draws, distribution):
    """Kolmogorov's distance, at about the 0.1% level. It is taken at the draws, so it also suits counts."""
    values, counts = np.unique(draws.astype(float), return_counts=True)
    assert abs(counts.cumsum() / draws.size - distribution.cdf(values)).max() < 2 / np.sqrt(draws.size)


@pytest.mark.parametrize(
    ("name", "parameters", "distribution", "dtype"),
    [
        ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4), "float32"),
        ("normal", {"mean": 2, "stddev": 3}, stats.norm(2, 3), "float32"),
        ("log_normal", {"mean": 1, "stddev": 0.5}, stats.lognorm(0.5, scale=np.e), "float32"),
        ("normal_truncated", {"mean": 2, "stddev": 3}, stats.truncnorm(-2, 2, 2, 3), "float32"),
        ("exponential", {"rate": 4, "dtype": "float64"}, stats.expon(scale=0.25), "float64"),
        ("gamma", {"concentration": 0.3, "rate": 2}, stats.gamma(0.3, scale=0.5), "float32"),
        ("bernoulli", {"p": 0.2}, stats.bernoulli(0.2), "float32"),
        ("integers", {"low": -2, "high": 5}, stats.randint(-2, 5), "int32"),
        ("integers", {"low": 1_700_000_000}, stats.uniform(0, 1.7e9), "int32"),
    ],
)
def test_distributions(sd, name, parameters, distribution, dtype):
    draws = getattr(sd.random, name)(N, **parameters).eval()
    assert (draws.shape, draws.dtype) == ((N,), dtype)
    assert_follows(draws, distribution)


@pytest.mark.slow
def test_counts_of_every_size(sd):
    rates = [0, 0.01, 3, 250, 260, 1e8]
    for draws, rate in zip(sd.random.poisson((N, 6), rates).eval().T, rates, strict=True):
        assert_follows(draws, stats.poisson(rate))
    assert (draws % 2).mean() == pytest.approx(0.5, abs=0.01)
    trials, chances = [0, 5, 2**24 + 3, 7, 1000, 2000, 10**9], [0.5, 0, 1, 0.8, 0.5, 0.7, 1e-7]
    for draws, n, p in zip(
        sd.random.binomial((N, 7), trials, chances).eval().T, trials, chances, strict=True
    ):
        assert_follows(draws, stats.binom(n, p))


def test_categorical(sd):
    one_each = sd.random.categorical(np.tile(LOGITS, (N, 1))).eval()
    forwards, backwards = sd.random.categorical([LOGITS, LOGITS[::-1]], N).eval()
    for draws in (one_each, forwards, 3 - backwards):
        assert (draws.shape, draws.dtype, 1 in draws) == ((N,), "int64", False)
        assert_follows(draws, CLASSES)


def test_shuffle_moves_whole_slices(sd):
    first, second = sd.random.shuffle(np.arange(2 * N).reshape(2, N), axis=-1).eval()
    assert (np.sort(first) == np.arange(N)).all()
    assert (second == first + N).all()
    assert_follows(first[:1000], stats.uniform(0, N))


def test_draws_follow_from_the_seed_and_differ_between_calls_and_ops(tmp_path):
    def build(seed):
        sd = SameDiff(seed=seed)
        sd.stack([sd.random.normal(8), sd.random.normal(8)], name="draws")
        return sd

    sd = build(1)
    first = sd["draws"].eval()
    sd.save(tmp_path / "graph")
    second = sd["draws"].eval()
    assert (build(1)["draws"].eval() == first).all()
    assert (SameDiff.load(tmp_path / "graph")["draws"].eval() == second).all()
    assert len(np.unique([first, second, build(2)["draws"].eval(training=True)])) == 48


def test_the_backward_pass_shares_the_draw(sd):
    scale = sd.placeholder("scale", (None,))
    draws = sd.random.normal(sd.shape(scale), 0, scale)
    value, slope = sd.output({"scale": [2, 2, 2]}, draws, sd.grad(draws, scale)).values()
    np.testing.assert_allclose(value, 2 * slope)


@pytest.mark.slow
def test_the_gamma_gradient_is_unbiased(sd):
    a = sd.var("a", [0.5, 4.0])
    slopes = sd.grad(sd.math.log(sd.random.gamma((N, 2), a)).mean(0), a).eval()
    np.testing.assert_allclose(slopes, special.polygamma(1, a.value), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_checker_passes_the_gradients(sd, order):
    a, b = sd.var("a", [0.5, 0.7]), sd.var("b", 1.5)
    pairs = (sd.random.uniform, sd.random.normal, sd.random.log_normal, sd.random.normal_truncated)
    draws = [draw((3, 2), a, b) for draw in pairs]
    draws += [sd.random.exponential((3, 2), a), sd.random.gamma((3, 2), a, rate=b)]
    draws += [sd.random.shuffle(draws[0]) * sd.random.bernoulli((3, 2), a)]
    sd.set_loss_variables(sd.math.sin(sd.stack(draws) * [1, 2]))
    assert check_gradients(sd, {}, order=order).passed


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rounding_keeps_draws_within_their_bounds(sd, dtype):
    low, high = np.array([[0, 0.1, -1, 4096], [1, 0.3, 0, 4097]], "float32")
    draws = sd.random.uniform((N, 4), low, high, dtype=dtype).eval()
    assert draws.dtype == dtype
    assert ((low <= draws.astype(float)) & (draws.astype(float) < high)).all()
    cut = sd.random.normal_truncated(N, 0, 0.3, dtype=dtype).eval().astype(float)
    assert 0.59 < abs(cut).max() <= np.float32(0.6)


def test_the_dtype_is_that_of_the_parameters_unless_given(sd):
    half = sd.var("half", np.float16(1))
    assert sd.random.normal(2, half).dtype == "float16"
    assert sd.random.normal(2, half, dtype="float32").dtype == "float32"
    assert sd.random.normal(2, np.zeros(2)).dtype == "float64"
    assert sd.random.normal((), 0.1, 0, dtype="float64").eval() == 0.1


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda r: r.normal(2, 0, -1), RangeError, "stddev must be finite and 0 or more, not -1"),
        (lambda r: r.uniform(2, 1, 0), RangeError, "in order, not 1.0 and 0.0"),
        (lambda r: r.exponential(2, 0), RangeError, "rate must be finite and above 0"),
        (lambda r: r.bernoulli(2, 1.5), RangeError, "from 0 to 1, not 1.5"),
        (lambda r: r.poisson(2, 1e10), RangeError, "does not fit the dtype int32"),
        (lambda r: r.integers(2, 3, 3), RangeError, "low must be below high"),
        (lambda r: r.integers(2, 300, dtype="uint8"), RangeError, "299 does not fit"),
        (lambda r: r.categorical([-np.inf, -np.inf]), RangeError, "must be finite"),
        (lambda r: r.normal(2, [[0], [0]]), ShapeError, r"mean has the shape \[2, 1\]"),
        (lambda r: r.normal(2, dtype="int32"), DTypeError, "must be a float"),
        (lambda r: r.integers(2, 0.5), DTypeError, "sd.random.uniform"),
    ],
)
def test_parameters_are_checked(sd, build, error, words):
    with pytest.raises(error, match=words):
        build(sd.random).eval()
