"""Exports a graph as StableHLO, with the weights inside and symbols for the unknown sizes."""

from collections.abc import Sequence

import jax
import jax.export

from samediff.compiler.export import exportable, pure_function
from samediff.core.errors import SameDiffError, UnsupportedError, require_choice
from samediff.graph.nodes import Variable

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def to_stablehlo(
    inputs: Sequence[Variable], outputs: Sequence[Variable], platforms: Sequence[str], precision: str
) -> jax.export.Exported:
    """The function from `inputs` to `outputs` in inference mode, lowered for each of `platforms`."""
    for platform in platforms:
        require_choice("A platform", platform, PLATFORMS)
    program, scope = exportable(outputs, False, precision), jax.export.SymbolicScope()
    # Unknown sizes on the same axis share a symbol, as those of tokens and their mask must.
    shapes = [
        ", ".join(
            str(size) if size is not None else f"size{axis}" if axis else "batch"
            for axis, size in enumerate(v.type.shape)
        )
        for v in inputs
    ]
    types = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), variable.type.dtype)
        for variable, shape in zip(inputs, shapes, strict=True)
    ]
    with jax.enable_x64(bool(program.wide) or any(each.dtype.itemsize == 8 for each in types)):
        fn, weights = pure_function(inputs, program)
        try:
            return jax.export.export(jax.jit(lambda *arrays: fn(weights, *arrays)), platforms=platforms)(
                *types
            )
        except (SameDiffError, NotImplementedError, ValueError) as error:
            hint = " If an unknown size is the cause, give the placeholders fixed sizes." * any(
                None in v.type.shape for v in inputs
            )
            raise UnsupportedError(
                f"The graph cannot be exported for {', '.join(platforms)}.{hint}\n{error}"
            ) from error
