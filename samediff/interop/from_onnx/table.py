"""The tables of mappings: ours, and those that users add."""

from collections.abc import Callable

from samediff.interop.mappings import B, Table

mapping = Table("ONNX")
users_mappings = Table("ONNX")


def onnx_mapping(op_type: str, *, domain: str = "", since: int = 0) -> Callable[[B], B]:
    """A decorator that has `import_onnx` build an op with your function, from the opset `since` on.

    It is called as `build(importer, *inputs, **attributes)`, builds in `importer.sd`, and returns a variable,
    or a tuple of them. The attributes are its keyword-only parameters; a node with any other is refused.
    It takes the place of a built-in mapping or a local function of the same name.
    """
    return users_mappings(qualified(domain, op_type), since)


def plain_domain(domain: str) -> str:
    """The standard domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def qualified(domain: str, op_type: str) -> str:
    """The name of an op in the tables and in errors."""
    return f"{domain}.{op_type}" if plain_domain(domain) else op_type
