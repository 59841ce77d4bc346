"""Runs a program on NumPy arrays, compiling it once for each set of input shapes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from samediff.compiler.feeds import check_shape, converted
from samediff.compiler.lowering import Program
from samediff.core import xla
from samediff.core.errors import RangeError
from samediff.core.types import NDArray
from samediff.graph.graph import Graph
from samediff.graph.nodes import Variable
from samediff.ops.context import UNUSED_WORDS, RandomSource

_MAX_EXECUTABLES = 64


class _Executable(NamedTuple):
    call: jax.stages.Compiled
    random: bool
    stores: list[Variable]


class Function:
    """A program that can be called. It reads the stored values anew at each call."""

    def __init__(self, graph: Graph, program: Program) -> None:
        self.graph = graph
        self.program = program
        self.placeholders = program.placeholders
        self._static_positions = [program.placeholders.index(v) for v in program.static_feeds]
        self._executable = functools.lru_cache(_MAX_EXECUTABLES)(self._compile)

    def __call__(self, feeds: Sequence[Any]) -> list[NDArray]:
        """The outputs for one fed value for each of `placeholders`."""
        # This is the path of every prediction, so what can wait for a new shape is left to _compile.
        program, randomness = self.program, self.graph.randomness
        arrays = list(map(converted, self.placeholders, feeds))
        key = [array.shape for array in arrays]
        for position in self._static_positions:
            key.append(tuple(arrays[position].ravel().tolist()))
        call, random, stores = self._executable(*key)
        arguments = [variable.value for variable in program.stored] + arrays
        arguments.append(randomness.words() if random else UNUSED_WORDS)
        if program.wide:
            with jax.enable_x64(True):
                results = call(*arguments)
        else:
            results = call(*arguments)
        count = len(program.outputs)
        if len(results) > count:
            if not np.asarray(results[count]):
                given = zip([*program.stored, *self.placeholders], arguments, strict=False)
                program.inspect(dict(given), randomness.words())
                raise RangeError("A range check failed, but held when the call was repeated to find it.")
            for variable, value in zip(stores, results[count + 1 :], strict=True):
                variable.value = value
        randomness.draws += random
        return list(map(np.array, results[:count]))

    def _compile(self, *key: tuple[Any, ...]) -> _Executable:
        program = self.program
        shapes = dict(zip(self.placeholders, key, strict=False))
        for placeholder, shape in shapes.items():
            check_shape(placeholder, shape)
        static = {
            variable: np.array(values, variable.type.dtype).reshape(shapes[variable])
            for variable, values in zip(program.static_feeds, key[len(shapes) :], strict=True)
        }
        inputs = [*program.stored, *self.placeholders]
        random = RandomSource()
        stores: list[Variable] = []

        def run(*arguments: Any) -> list[Any]:
            random.words = arguments[-1]
            result = program.run(dict(zip(inputs, arguments, strict=False)) | static, random)
            stores[:] = result.stores
            status = [result.passed(), *result.stores.values()] if result.checks or stores else []
            return [*result.outputs, *status]

        types = [jax.ShapeDtypeStruct(shapes.get(v, v.type.shape), v.type.dtype) for v in inputs]
        with program.tracing():
            lowered = jax.jit(run).lower(*types, UNUSED_WORDS)
            return _Executable(xla.compile_lowered(lowered), random.used, stores)
