"""Rules that do less work for the same result."""

from samediff.compiler.rewrites.engine import Site, rewrite
from samediff.graph.patterns import Pattern
from samediff.ops.catalogue.activations import Relu
from samediff.ops.catalogue.convolution import Conv2D
from samediff.ops.catalogue.linalg import BiasAdd
from samediff.ops.catalogue.pooling import MaxPooling2D
from samediff.ops.catalogue.windows import channel_axis


@rewrite(Pattern(MaxPooling2D, Pattern(Relu)), for_speed=True)
def pool_before_relu(pool: MaxPooling2D, site: Site) -> Relu | None:
    """Relu keeps the order of its inputs, so it can run on the smaller, pooled image."""
    relu = site.made_by(pool.x, Relu)
    return relu and Relu(pool.replace(x=relu.x))


@rewrite(Pattern(MaxPooling2D, Pattern(Conv2D)), for_speed=True)
def pool_before_bias(pool: MaxPooling2D, site: Site) -> BiasAdd | None:
    """So can a bias, which is the same all over a window."""
    conv = site.made_by(pool.x, Conv2D)
    if not conv or conv.bias is None or conv.data_format != pool.data_format:
        return None
    return BiasAdd(pool.replace(x=conv.replace(bias=None)), conv.bias, channel_axis(conv.data_format))
