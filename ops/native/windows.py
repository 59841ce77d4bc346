"""ND4J's layouts for convolutions, pooling and other ops on images."""

from typing import Any

from samediff.core.errors import ShapeError
from samediff.ops.catalogue.convolution import DepthwiseConv2D
from samediff.ops.catalogue.shapes import Transpose
from samediff.ops.function import Run
from samediff.ops.layouts import decode
from samediff.ops.native.table import Ints, native

_FORMATS = "channels_last? weights_format?"
_WEIGHTS = "x weights bias?"


def _window_arguments(axes: str, last: str) -> str:
    sizes = (f"{part}_{axis}" for part in ("kernel", "stride", "pad", "dilation") for axis in axes)
    return " ".join([*sizes, last])


def _sizes(given: dict[str, int], part: str) -> Ints:
    return tuple(given[f"{part}_{axis}"] for axis in "dhw" if f"{part}_{axis}" in given)


def _data_format(rank: int, channels_last: int) -> Any:
    axes = "DHW"[-rank:]
    return decode("channels_last", channels_last, (f"NC{axes}", f"N{axes}C"))


def _window(given: dict[str, int]) -> dict[str, Any]:
    pads = _sizes(given, "pad")
    explicit = tuple((pad, pad) for pad in pads)
    if "mode" in given:
        padding = decode("mode", given["mode"], ("valid", "same", "causal"))
    else:
        padding = decode("same", given["same"], ("valid", "same"))
    return {
        "stride": _sizes(given, "stride"),
        "dilation": _sizes(given, "dilation"),
        "padding": explicit if padding == "valid" else padding,
        "data_format": _data_format(len(pads), given.get("channels_last", 0)),
    }


def _our_weights(run: Run, weights: Any, kernel: Ints, given: dict[str, int]) -> Any:
    """`weights` with the kernel's axes first. A size of `kernel` that is not positive can be any."""
    axes = "ZYX"[-len(kernel) :]
    formats = (f"{axes}IO", f"OI{axes}", f"O{axes}I")
    layout = decode("weights_format", given.get("weights_format", 0), formats)
    if weights.ndim != len(layout):
        raise ShapeError(f"The weights must have the {len(layout)} axes {layout}.")
    weights = run(Transpose(weights, tuple(map(layout.index, formats[0]))))
    if any(stated > 0 and stated != size for stated, size in zip(kernel, weights.shape, strict=False)):
        raise ShapeError(f"The kernel is given as {kernel}, but the weights have {weights.shape[:-2]}.")
    return weights


@native("conv1d", inputs=_WEIGHTS, i=_window_arguments("w", f"mode {_FORMATS}"))
@native("conv2d depthwise_conv2d deconv2d", inputs=_WEIGHTS, i=_window_arguments("hw", f"same {_FORMATS}"))
@native("conv3d deconv3d", inputs=_WEIGHTS, i=_window_arguments("dhw", f"same {_FORMATS}"))
def _convolution(run: Run, op: Any, x: Any, weights: Any, bias: Any = None, **given: int) -> Any:
    return run(op(x, _our_weights(run, weights, _sizes(given, "kernel"), given), bias, **_window(given)))


@native(
    "separable_conv2d",
    inputs="x depth_weights point_weights? bias?",
    i=_window_arguments("hw", f"same {_FORMATS}"),
)
def _separable(
    run: Run, op: Any, x: Any, depth_weights: Any, point_weights: Any = None, bias: Any = None, **given: int
) -> Any:
    if bias is None and (point_weights is None or point_weights.ndim == 1):  # a vector there is the bias
        return _convolution(run, DepthwiseConv2D, x, depth_weights, point_weights, **given)
    depth_weights = _our_weights(run, depth_weights, _sizes(given, "kernel"), given)
    return run(op(x, depth_weights, _our_weights(run, point_weights, (1, 1), given), bias, **_window(given)))


_POOLING = "same count_padding channels_last?"


@native("max_pooling2d avg_pooling2d", inputs="x", i=_window_arguments("hw", _POOLING))
@native("max_pooling3d avg_pooling3d", inputs="x", i=_window_arguments("dhw", _POOLING))
def _pooling(run: Run, op: Any, x: Any, **given: int) -> Any:
    options = _window(given)
    if op.op_name.startswith("avg"):
        options["count_padding"] = decode("count_padding", given["count_padding"], (False, True))
    return run(op(x, _sizes(given, "kernel"), **options))


@native("upsampling2d", inputs="x", i="scale_h scale_w channels_first?")
@native("upsampling3d", inputs="x", i="scale_d scale_h scale_w channels_first?")
def _upsampling(run: Run, op: Any, x: Any, channels_first: int = 0, **given: int) -> Any:
    scale = _sizes(given, "scale")
    channels_last = decode("channels_first", channels_first, (True, False))
    return run(op(x, scale, data_format=_data_format(len(scale), channels_last)))


@native("lrn", inputs="x", i="depth", t="bias alpha beta")
def _local_response(run: Run, op: Any, x: Any, depth: int, **options: float) -> Any:
    return run(op(x, depth, data_format="NHWC", **options))
