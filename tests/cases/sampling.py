"""Cases for `resample` and `grid_sample`. ONNX's node tests check their other options."""

import numpy as np
from scipy import ndimage

from cases.support import between, case, normal, variant


def _interpolated(points):
    def reference(x, size, axis=-1, **options):
        old = x.shape[axis]
        return np.apply_along_axis(lambda line: np.interp(points(old, size), np.arange(old), line), axis, x)

    return reference


def _centres(old, new):
    return (np.arange(new) + 0.5) * old / new - 0.5


def _sampled(x, grid, padding="zeros"):
    mode = {"zeros": "grid-constant", "border": "nearest", "reflection": "reflect"}[padding]
    points = ((grid[..., ::-1] + 1) * x.shape[2:] - 1) / 2
    return np.array(
        [
            [
                ndimage.map_coordinates(plane, np.moveaxis(places, -1, 0), order=1, mode=mode)
                for plane in image
            ]
            for image, places in zip(x, points, strict=True)
        ]
    )


CASES = [
    case("resample", _interpolated(_centres), normal(2, 5, 3), size=8, axis=1),
    case(
        "resample",
        _interpolated(lambda old, new: np.linspace(0, old - 1, new)),
        normal(2, 7),
        size=3,
        grid="align_corners",
    ),
    variant("resample", lambda x, **options: x.repeat(2, -1), normal(2, 3), size=6, method="nearest"),
    case("grid_sample", _sampled, normal(2, 3, 4, 6), between(-1.3, 1.3, 2, 3, 2, 2)),
    variant("grid_sample", _sampled, normal(2, 3, 4), between(-2, 2, 2, 5, 1), padding="border"),
    variant(
        "grid_sample", _sampled, normal(1, 2, 3, 4, 2), between(-3, 3, 1, 2, 2, 2, 3), padding="reflection"
    ),
]
