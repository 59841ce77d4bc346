"""Mappings for inputs, constants, random draws and effects."""

from typing import Any

import numpy as np

from samediff.graph.variable import SDVariable, handle
from samediff.interop.from_tensorflow.sizes import entries, sizes_of
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.from_tensorflow.values import Text, Unreadable
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported
from samediff.ops.catalogue.state import Assign

_NOT_FROZEN = "the graph is not frozen, so the file lacks the variable's value"


@mapping("Placeholder PlaceholderV2")
def placeholder(im: Importer, *, dtype: Any, shape: Any = None) -> SDVariable:
    if isinstance(dtype, str):
        raise Unsupported(_NOT_FROZEN if dtype == "resource" else f"the dtype {dtype}")
    if shape is None:
        raise Unsupported("its number of axes is unknown, so give its shape in input_shapes")
    result = im.sd.placeholder(im.node.name, shape, dtype)
    result.node.generated_name = True  # so that it takes the node's name itself, and no copy of it does
    return result


@mapping("Const HostConst")
def const(im: Importer, *, value: Any, dtype: Any) -> Any:
    if isinstance(value, Unreadable):
        raise Unsupported(f"the dtype {value.dtype}")
    if not isinstance(value, Text) and np.asarray(value).dtype != dtype:
        raise Unsupported("its value does not have its dtype")
    return value


@mapping("Snapshot DeepCopy DebugGradientIdentity GuaranteeConst")
def identity(im: Importer, x: Any) -> Any:
    return x


@mapping("IdentityN", count="T")
def identities(im: Importer, *inputs: Any) -> Any:
    return inputs


@mapping("PlaceholderWithDefault")
def default(im: Importer, x: Any, *, dtype: Any, shape: Any = None) -> Any:
    return x


@mapping("PreventGradient")
def prevent_gradient(im: Importer, x: SDVariable, *, message: str = "") -> SDVariable:
    return x  # it guards rules that TensorFlow cannot differentiate again, which ours can be


@mapping("Variable VariableV2 VarHandleOp ReadVariableOp AssignVariableOp ResourceGather")
def unfrozen(im: Importer, *inputs: Any, **attributes: Any) -> None:
    raise Unsupported(_NOT_FROZEN)


# Effects


@mapping("Assert")
def assertion(im: Importer, condition: SDVariable, *data: Any, summarize: int = 3) -> SDVariable:
    return im.sd.assert_that(condition, _message(data) or "The condition is false.")


@mapping("CheckNumerics CheckNumericsV2")
def check_numerics(im: Importer, x: SDVariable, *, message: str) -> SDVariable:
    finite = im.sd.assert_that(im.sd.math.is_finite(x), _message([Text(message), Text("(NaN or Inf)")]))
    return im.sd.identity(x).add_control_dependency(finite)


@mapping("EnsureShape")
def ensure_shape(im: Importer, x: SDVariable, *, shape: Any) -> SDVariable:
    if shape is None:
        return x
    if len(shape) != x.ndim:
        raise Unsupported(f"{x.node} does not have the shape {shape}")
    sizes = [own if size is None else size for size, own in zip(shape, sizes_of(im, x), strict=True)]
    return x.reshape(sizes)


@mapping("Print")
def show(
    im: Importer, x: SDVariable, *data: Any, message: str = "", first_n: int = -1, summarize: int = 3
) -> Any:
    shown = [im.sd.print(each, message) for each in data if isinstance(each, SDVariable) and first_n]
    return im.sd.identity(x).add_control_dependency(shown)


@mapping("StringFormat")
def formatted(
    im: Importer, *inputs: Any, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> Text:
    inserts = tuple(each for each in inputs if isinstance(each, SDVariable))
    return Text(template.replace(placeholder, "").strip(), inserts)


@mapping("PrintV2")
def show_text(im: Importer, text: Text, *, output_stream: str = "stderr", end: str = "\n") -> Any:
    return show(im, im.sd.identity(True), *text.inserts or [im.sd.zeros(0)], message=text.text)


def _message(parts: Any) -> str:
    return " ".join(part.text for part in parts if isinstance(part, Text))


def store(im: Importer, reference: SDVariable, value: SDVariable) -> SDVariable:
    """Store to a frozen variable. Like TensorFlow's, the result of a store stands for the variable again."""
    while reference.producer and isinstance(reference.producer.op, Assign):
        reference = handle(reference.graph, reference.producer.operand("variable"))
    return im.sd.assign(reference, value)


@mapping("Assign")
def assign(im: Importer, reference: SDVariable, value: SDVariable, *, validate_shape: bool = True) -> Any:
    if value.ndim != reference.ndim:
        raise Unsupported("a variable cannot change its shape")
    return store(im, reference, value)


mapping("AssignAdd")(lambda im, reference, value: store(im, reference, reference + value))
mapping("AssignSub")(lambda im, reference, value: store(im, reference, reference - value))


# Random draws follow the graph's seed, and not TensorFlow's, whose generator differs.

_DISTRIBUTIONS = {
    "RandomUniform": "uniform",
    "RandomStandardNormal": "normal",
    "TruncatedNormal": "normal_truncated",
}


@mapping(" ".join(_DISTRIBUTIONS))
def standard_draw(im: Importer, shape: SDVariable, *, dtype: Any, seed: int = 0, seed2: int = 0) -> Any:
    return getattr(im.sd.random, _DISTRIBUTIONS[im.node.op])(shape, dtype=dtype)


@mapping("RandomUniformInt")
def integers(im: Importer, shape: Any, low: SDVariable, high: Any, *, seed: int = 0, seed2: int = 0) -> Any:
    return im.sd.random.integers(shape, low, high, dtype=low.dtype)


@mapping("RandomPoisson RandomPoissonV2")
def poisson(
    im: Importer, shape: Any, rate: Any, *, dtype: Any = "int64", seed: int = 0, seed2: int = 0
) -> Any:
    dtype = rate.dtype if im.node.op == "RandomPoisson" else dtype
    return im.sd.random.poisson(entries(shape) + sizes_of(im, rate), rate, dtype=dtype)


@mapping("RandomGamma")
def gamma(im: Importer, shape: SDVariable, alpha: SDVariable, *, seed: int = 0, seed2: int = 0) -> Any:
    return im.sd.random.gamma(entries(shape) + sizes_of(im, alpha), alpha)


@mapping("RandomShuffle")
def shuffle(im: Importer, x: SDVariable, *, seed: int = 0, seed2: int = 0) -> SDVariable:
    return im.sd.random.shuffle(x) if x.ndim else x


@mapping("Multinomial")
def multinomial(
    im: Importer, logits: Any, count: Any, *, output_dtype: Any = "int64", seed: int = 0, seed2: int = 0
) -> Any:
    return im.sd.random.categorical(logits, count, dtype=output_dtype)
