"""Cases for the images ops."""

import references as ref

from cases.support import case, normal, variant

WINDOWS = [
    {},
    {"padding": "same"},
    {"padding": "same", "stride": 2, "data_format": "NHWC"},
    {"padding": ((0, 2), (1, 0)), "stride": (3, 1), "dilation": (1, 2)},
    {"padding": 4, "stride": (1, 2)},
    {"padding": (2, 1), "dilation": 2},
]
POOLS = [
    {"kernel": 2},
    {"kernel": (3, 2), "padding": "same", "data_format": "NHWC"},
    {"kernel": 3, "stride": 2, "padding": 1},
]


def images(options):
    return normal(2, 7, 8, 4) if options.get("data_format") == "NHWC" else normal(2, 4, 7, 8)


CASES = [
    *(case("conv2d", ref.conv2d, images(o), normal(3, 2, 4, 3), normal(3), **o) for o in WINDOWS),
    *(case("depthwise_conv2d", ref.depthwise_conv2d, images(o), normal(3, 2, 4, 2), **o) for o in WINDOWS),
    *(case(op, getattr(ref, op), images(o), **o) for op in ("max_pooling2d", "avg_pooling2d") for o in POOLS),
    case("max_pooling2d", ref.max_pooling2d, normal(2, 2, 6, 7), kernel=2, dilation=(2, 3), padding=1),
    case(
        "avg_pooling2d",
        ref.avg_pooling2d,
        normal(2, 2, 6, 7),
        kernel=2,
        dilation=2,
        padding=1,
        count_padding=True,
    ),
    case("conv2d", ref.conv2d, normal(2, 4, 5, 5), normal(3, 3, 2, 6), groups=2),
    case("conv2d", ref.conv2d, normal(2, 3, 5, 5), normal(1, 1, 3, 2), stride=3),
    case("conv2d", ref.conv2d, normal(2, 64, 9, 9), normal(3, 3, 64, 64) / 24, padding="same"),
    case(
        "conv1d",
        ref.conv,
        normal(2, 4, 7),
        normal(3, 2, 6),
        normal(6),
        padding="causal",
        dilation=2,
        groups=2,
    ),
    variant(
        "conv1d", ref.conv, normal(2, 7, 3), normal(2, 3, 2), padding="same", stride=2, data_format="NWC"
    ),
    case(
        "conv3d",
        ref.conv,
        normal(2, 2, 4, 5, 3),
        normal(2, 3, 1, 2, 3),
        normal(3),
        stride=(1, 2, 3),
        padding=(1, (0, 2), 0),
    ),
    variant(
        "conv3d",
        ref.conv,
        normal(1, 3, 4, 3, 4),
        normal(2, 2, 2, 2, 2),
        padding="same",
        dilation=2,
        groups=2,
        data_format="NDHWC",
    ),
    case(
        "separable_conv2d",
        ref.separable_conv2d,
        normal(2, 2, 5, 4),
        normal(3, 2, 2, 2),
        normal(1, 1, 4, 3),
        normal(3),
        stride=2,
    ),
    variant(
        "separable_conv2d",
        ref.separable_conv2d,
        normal(2, 4, 4, 1),
        normal(2, 2, 1, 2),
        normal(1, 1, 2, 3),
        **WINDOWS[2],
    ),
]
