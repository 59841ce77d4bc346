"""Runs the graphs of tf-graphs.zip, and compares the results with those that TensorFlow recorded."""

import csv
import functools
import io
import zipfile
from pathlib import Path

import numpy as np

from samediff.interop import import_tensorflow

ARCHIVE = Path(__file__).resolve().parents[2] / "shared/data/tf-graphs.zip"
RECORDS = Path(__file__).parent / "data/tensorflow.zip"


@functools.cache
def archive(path=ARCHIVE):
    return zipfile.ZipFile(path)


def read_index():
    rows = csv.DictReader(io.StringIO(archive().read("index.tsv").decode()), delimiter="\t")
    return {row["case"]: row for row in rows}


CASES = read_index() if ARCHIVE.exists() else {}
# A few roundings of each dtype, though float64 was recorded to eight decimals only.
TOLERANCES = {"float64": 1e-6, "float32": 2e-5, "float16": 4e-3, "bfloat16": 2e-2}
# In the first, large float32 terms cancel. The second magnifies the rounding of its recorded inputs.
SENSITIVE = {"conv_4", "g_04"}
# Its output is a Softmax that the graph declares as float64, but it was recorded as float32.
DECLARED = {"primitive_gru_dynamic": "float64"}
# They ask for the largest elements in any order.
UNORDERED = {"topk/rank1_k5", "topk/rank2_k5"}


def recorded(case, kind, path=ARCHIVE):
    """The inputs ("in"), the outputs ("out") or the gradients ("grad") of a case, by name."""
    arrays = np.load(io.BytesIO(archive(path).read(f"{case}/io.npz")), allow_pickle=False)
    return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{kind}/")}


def check(case):
    """Import a graph, and assert that every output has TensorFlow's shape, dtype and values."""
    row, expected = CASES[case], recorded(case, "out")
    sd = import_tensorflow(archive().read(f"{case}/model.pb"))
    results = sd.output(recorded(case, "in"), *expected)
    dtypes = dict(pair.rsplit("=", 1) for pair in row["out_dtypes"].split(","))
    for name, wanted in expected.items():
        result = results[name]
        assert (result.shape, result.dtype.name) == (wanted.shape, DECLARED.get(case, dtypes[name])), name
        if row["random"] == "1":
            continue
        if case in UNORDERED:
            result, wanted = np.sort(result), np.sort(wanted)
        if dtypes[name] in TOLERANCES:
            tolerance = float(row["java_tolerance"]) if case in SENSITIVE else TOLERANCES[dtypes[name]]
            result, wanted = result.astype("float64"), wanted.astype("float64")
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, err_msg=name)
        elif "int64_rounded" in row["notes"]:
            np.testing.assert_array_equal(result.astype("float64"), wanted.astype("float64"), name)
        else:
            np.testing.assert_array_equal(result, wanted, name)
