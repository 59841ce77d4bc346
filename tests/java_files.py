"""Writes graphs in the format of Java's SameDiff, for the ops that the sample files lack."""

import json

import flatbuffers
import numpy as np

CODES = {"bool": 1, "float16": 3, "float32": 5, "float64": 6, "int32": 9, "int64": 10}
FAMILIES = {"transform": 3, "reduce": 5, "scalar": 10, "random": 20, "custom": 21, "logic": 119}
KINDS = {"variable": 0, "constant": 1, "array": 2, "placeholder": 3}


class JavaFile:
    """Tables are dicts by slot. Numbers are `np.int8` or `np.int32`, and vectors are arrays or lists."""

    def __init__(self):
        self.variables, self.nodes, self.losses, self.config = {}, [], [], None

    def variable(self, name, kind, dtype, fields=()):
        identity = {0: np.int32(len(self.variables) + 1)}
        code = np.int8(CODES[np.dtype(dtype).name])
        self.variables[name] = {0: identity, 1: name, 2: code, 6: np.int8(KINDS[kind]), **dict(fields)}
        return name

    def stored(self, value, name=None, kind="constant"):
        value = np.asarray(value, {int: "int32", float: "float32"}.get(type(value)))
        return self.variable(
            name or f"sd_var_{len(self.variables)}", kind, value.dtype, {4: flat_array(value)}
        )

    def placeholder(self, name, shape, dtype="float32"):
        return self.variable(
            name, "placeholder", dtype, {} if shape is None else {3: np.array(shape, "int64")}
        )

    def op(self, op, *inputs, family="custom", name=None, dtypes=("float32",), i=(), t=(), b=(), **more):
        """Give the name of its output, or a list of several. Inputs that are no names become constants."""
        inputs = [each if isinstance(each, str) else self.stored(each) for each in inputs]
        name = name or f"{op}_{len(self.nodes)}"
        outputs = [f"{name}:{n}" if n else name for n in range(len(dtypes))]
        for output, dtype in zip(outputs, dtypes, strict=True):
            self.variable(output, "array", dtype)
        node = {1: f"op_{name}", 2: np.int8(FAMILIES[family]), 6: inputs, 15: outputs, 16: op}
        node |= {8: np.array(t, "float64"), 9: np.array(i, "int64"), 10: np.array(b, "uint8")}
        node[11] = np.array(more.pop("dimensions", ()), "int32")
        node[19] = [f"op_{other}" for other in more.pop("after", ())]
        if "scalar" in more:
            node[18] = flat_array(np.asarray(more.pop("scalar")))
        node[4] = [flat_property(*pair) for pair in more.items()]
        self.nodes.append(node)
        return outputs if outputs[1:] else name

    def __bytes__(self):
        nodes = [node | {6: [self.variables[name][0] for name in node[6]]} for node in self.nodes]
        root = {1: list(self.variables.values()), 2: nodes, 6: self.losses}
        builder = flatbuffers.Builder()
        builder.Finish(written(builder, root | ({7: json.dumps(self.config)} if self.config else {})))
        return bytes(builder.Output())


def flat_array(array):
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    strides = [stride // array.itemsize for stride in np.array(array, order=order).strides]
    info = [array.ndim, *array.shape, *strides, 0 if array.size else 8, 1, ord(order.lower())]
    buffer = np.frombuffer(array.astype(array.dtype.newbyteorder(">")).tobytes(order), "uint8")
    return {0: np.array(info, "int64"), 1: buffer, 2: np.int8(CODES[array.dtype.name]), 3: np.int8(1)}


def flat_property(name, value):
    if isinstance(value, tuple):
        return {0: name, 2: np.array(value, "int64"), 7: np.array([len(value)], "int32")}
    return {0: name, 6: [value]} if isinstance(value, str) else {0: name, 5: np.array([value], "uint8")}


def written(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [written(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in offsets[::-1]:
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {
        slot: written(builder, each) for slot, each in value.items() if not isinstance(each, np.generic)
    }
    builder.StartObject(max(value) + 1)
    for slot, each in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            (builder.PrependInt8Slot if each.itemsize == 1 else builder.PrependInt32Slot)(slot, int(each), 0)
    return builder.EndObject()
