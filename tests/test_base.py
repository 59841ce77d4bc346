"""The ops that make, cut, sort, gather and scatter arrays: their edges, gradients and errors."""

import numpy as np
import pytest

from samediff import ArgumentError, DTypeError, RangeError, ShapeError
from samediff.autograd import hessian
from samediff.ops.catalogue.sorting import TopK

NAN, INF = np.nan, np.inf
TENS = [10, 20, 30]
GRID = np.arange(6).reshape(2, 3)
HUGE = np.array([2**32 + 1])


def table(*rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row[0])


@table(
    ("create", lambda f: f((2,), "int8"), np.zeros(2, "int8")),
    ("scalar_set", lambda f: f(TENS, 7), np.full(3, 7, "int32")),
    ("zeros_like", lambda f: f(TENS, "float64"), np.zeros(3)),
    ("fill", lambda f: f(1, 0.1, "float64"), np.array([0.1])),
    ("fill", lambda f: f(1, 3), np.array([3], "float32")),
    ("fill", lambda f: f(1, 2.0**40 + 1, "int64"), np.array([2**40 + 1])),
    ("linspace", lambda f: f(0.1, 1, 2, dtype="float64"), np.array([0.1, 1])),
    ("range", lambda f: f(3), np.arange(3, dtype="int32")),
    ("range", lambda f: f(200, 0, -90, "uint8"), np.array([200, 110, 20], "uint8")),
    ("range", lambda f: f(2**62, 2**62 + 2, dtype="int64"), np.arange(2**62, 2**62 + 2)),
    ("min_max", lambda f: f("float16", "min"), np.float16(-65504)),
    ("flatten", lambda f: f(GRID, "f"), GRID.ravel("F")),
    ("one_hot", lambda f: f([1], 2, on=0.9, off=0.1, dtype="float64"), np.array([[0.1, 0.9]])),
    ("gather", lambda f: f(GRID[1], [-1, 2, 3], mode="fill", fill_value=9), np.array([9, 5, 9])),
    ("gather", lambda f: f(GRID[1], HUGE, mode="fill"), np.array([0])),
    ("gather", lambda f: f(GRID[1], HUGE, mode="clip"), np.array([5])),
    ("take_along_axis", lambda f: f(GRID, [[3], [1]], mode="fill", fill_value=-1), np.array([[-1], [4]])),
    ("scatter_update", lambda f: f([False] * 2, [1, 1], [False, True]), np.array([False, True])),
    ("sparse_to_dense", lambda f: f([2, 0], 3, 5, -1), np.array([5, -1, 5], "int32")),
    ("unsorted_segment_max", lambda f: f([-1.0, -2], [0, 0], 2), np.array([-1, 0], "float32")),
    ("unsorted_segment_sum", lambda f: f([2**30] * 2, [0, 0], 1), np.array([2**31])),
    ("argsort", lambda f: f([0, -NAN, -0.0, 1], descending=True), np.array([1, 3, 0, 2])),
    ("searchsorted", lambda f: f([1, 2, NAN], [NAN, INF, 2]), np.array([2, 2, 1])),
)
def test_values(sd, row):
    name, build, expected = row
    np.testing.assert_array_equal(build(getattr(sd, name)).eval(), expected, strict=True)


def test_top_k_takes_nan_first_and_the_earlier_of_equals(sd):
    values, indices = sd.apply(TopK([-0.0, 0, -NAN, 1], 3))
    np.testing.assert_array_equal(values.eval(), [NAN, 1, 0])
    assert indices.eval().tolist() == [2, 3, 0]


@table(
    ("unsorted_segment_prod", lambda f, x: f(x, [0, 0, 0, 1, 1], 2), [5, 0, 2, 0, 0], [0, 10, 0, 0, 0]),
    ("unsorted_segment_prod", lambda f, x: f(x, [0, 0], 1), [1e-30, 2e-30], [2e-30, 1e-30]),
    ("unsorted_segment_max", lambda f, x: f(x, [0, 0, 0, 1], 3), [2, 1, 2, -INF], [0.5, 0, 0.5, 2]),
    ("scatter_mul", lambda f, x: f(x[:2], [0, 0, 1], x[2:]), [3, 0, 0, 5, 7], [0, 14, 15, 0, 0]),
    ("scatter_div", lambda f, x: f(x[:1], [0, 0], x[1:]), [0, 2, 4], [0.125, 0, 0]),
    ("scatter_max", lambda f, x: f(x[:2], [0, 0, 0], x[2:]), [1, 0, 1, 1, 0], [1 / 3, 2, 1 / 3, 1 / 3, 0]),
    ("scatter_min", lambda f, x: f(x[:1], [0, 0], x[1:]), [INF, 1, 1], [0, 0.5, 0.5]),
    ("scatter_update", lambda f, x: f(x[:2], [1, -1, 1], x[2:]), [1, 1, 1, 1, 1], [1, 0, 0, 0, 2]),
    ("sparse_to_dense", lambda f, x: f([0, 0], 3, x[:2], x[2]), [1, 1, 1], [0, 1, 5]),
    ("gather", lambda f, x: f(x, [5, 1], mode="fill", fill_value=1), [1, 1], [0, 2]),
    ("sort", lambda f, x: f(x, descending=True), [1, 2, 1], [2, 1, 3]),
    ("set_shape", lambda f, x: f(x, (1, 2)), [1, 1], [1, 2]),
    ("fill", lambda f, x: f(3, x[0]), [1], [6]),
)
def test_gradients_at_zeros_ties_and_repeats(sd, row):
    """Element n of the result has the weight n + 1."""
    name, build, point, expected = row
    x = sd.var("x", np.array(point, "float32"))
    y = build(getattr(sd, name), x)
    np.testing.assert_allclose(sd.grad(y * np.arange(1, y.shape[-1] + 1), x).eval(), expected, rtol=1e-6)


def test_the_second_derivatives_of_a_product_are_right_at_zeros(sd):
    x = sd.var("x", [0.0, 0.0, 3.0])
    second = hessian(sd.unsorted_segment_prod(x, [0, 0, 0], 1), x)
    assert second.eval().tolist() == [[0, 3, 0], [3, 0, 0], [0, 0, 0]]


def test_a_slice_can_begin_at_a_fed_position(sd, compilations):
    x, row = sd.var("x", GRID * 1.0), sd.placeholder("row", (), "int64")
    block = sd.slice(x, [row, 1], [1, -1])
    outputs = [block, sd.grad(block, x), sd.update_slice(x, -block, row)]
    sd.output({"row": 0}, outputs)
    found = [value.tolist() for value in sd.output({"row": 1}, outputs).values()]
    assert found == [[[4, 5]], [[0, 0, 0], [0, 1, 1]], [[0, 1, 2], [-4, -5, 5]]]
    assert len(compilations) == 1
    with pytest.raises(RangeError, match="cannot begin at 2 on axis 0"):
        block.eval({"row": 2})


def test_sizes_can_come_from_feeds(sd):
    x = sd.placeholder("x", (None, 2))
    n = sd.size_at(x, 0)
    outputs = [sd.range(0, -n, -1), sd.ones((n, sd.rank(x))), *sd.split_v(x, [1, -1])]
    assert [output.shape for output in outputs] == [(None,), (None, 2), (1, 2), (None, 2)]
    values = sd.output({"x": GRID.T}, outputs).values()
    assert [value.shape for value in values] == [(3,), (3, 2), (1, 2), (2, 2)]
    with pytest.raises(ShapeError, match="num="):
        sd.unstack(x)
    with pytest.raises(ShapeError, match="num is 2, but axis 0 has the size 3"):
        sd.unstack(x, num=2)[0].eval({"x": GRID.T})


@table(
    ("gather_nd", lambda f: f(GRID, [[0, 3]]), "axis-1 index 3 is out of range for size 3"),
    ("take_along_axis", lambda f: f(TENS, [-4]), "index -4"),
    ("scatter_add", lambda f: f(GRID, HUGE, 1), "index 4294967297"),
    ("scatter_nd_update", lambda f: f(GRID, [[2, 0]], 1), "axis-0 index 2"),
    ("sparse_to_dense", lambda f: f([3], 3, 1), "index 3"),
    ("unsorted_segment_mean", lambda f: f(TENS, [0, -1, 1], 2), "segment id -1"),
    ("invert_permutation", lambda f: f([1, 0, 1]), "1 appears more than once"),
    ("reverse_sequence", lambda f: f(GRID, [1, 4]), "length 4 must be from 0 to 3"),
    ("searchsorted", lambda f: f([1, 3, 2], 0), "2 comes after 3"),
    ("update_slice", lambda f: f(TENS, [1, 1], np.int8(2)), "begin must be from 0 to 1"),
    ("fill", lambda f: f(2, 2.5, "int32"), "2.5 does not fit"),
)
def test_data_is_checked(sd, row):
    name, build, words = row
    with pytest.raises(RangeError, match=words):
        build(getattr(sd, name)).eval()


@table(
    ("zeros", lambda f: f((None, 2)), ShapeError, r"sd.shape\(x\)"),
    ("zeros_like", lambda f: f(TENS, "flaot"), DTypeError, "'flaot' is not a dtype"),
    ("full_like", lambda f: f(TENS, 0.5), DTypeError, "int32 cannot hold"),
    ("range", lambda f: f(0, 1, 0), ArgumentError, "step not 0"),
    ("range", lambda f: f(0, 1, 0.5, "int32"), DTypeError, "not integers"),
    ("range", lambda f: f(2**31 + 1), DTypeError, "int32 cannot hold"),
    ("linspace", lambda f: f(0, 1, 3, dtype="int32"), DTypeError, "must be a float"),
    ("flatten_from", lambda f: f(GRID, 3), ShapeError, "only 2 axes"),
    ("tile", lambda f: f(TENS, -1), ArgumentError, "at least 0"),
    ("split_v", lambda f: f(TENS, [1, 1]), ShapeError, "do not add up to 3"),
    ("slice", lambda f: f(TENS, [2], [2]), RangeError, "cannot begin at 2"),
    ("slice", lambda f: f(GRID, [0, 0], [1]), ShapeError, "size has 1"),
    ("slice", lambda f: f(TENS, [0.5], [1]), DTypeError, "must be integers"),
    ("update_slice", lambda f: f(GRID, TENS, [0]), ShapeError, "expand_dims"),
    ("strided_slice", lambda f: f(GRID, [0, 0], [1, 1], ellipsis_mask=3), ArgumentError, "one bit"),
    ("gather", lambda f: f(TENS, 0, mode="wrap"), ArgumentError, "'error', 'clip', 'fill'"),
    ("gather_nd", lambda f: f(TENS, [[0, 0]]), ShapeError, "coordinates"),
    ("scatter_add", lambda f: f(GRID, [0, 1], [1, 1]), ShapeError, r"does not broadcast to \[2, 3\]"),
    ("unsorted_segment_sum", lambda f: f(GRID, [0, 1, 0], 2), ShapeError, "one id"),
)
def test_mistakes_fail_on_the_defining_line(sd, row):
    name, build, error, words = row
    with pytest.raises(error, match=words):
        build(getattr(sd, name))


def test_integers_are_not_padded_with_a_rounded_value(sd):
    with pytest.raises(DTypeError, match="int32 cannot hold"):
        sd.nn.pad(TENS, (1, 1), 0.5)
