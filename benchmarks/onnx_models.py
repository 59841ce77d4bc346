"""Imported MiniLM and ResNet-18, beside ONNX Runtime for inference and PyTorch for a fine-tuning step."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch_models
from huggingface_hub import hf_hub_download
from timing import Repeater, best_seconds, print_header, print_row, repeated

from samediff import SameDiff, TrainingConfig
from samediff.interop import import_onnx
from samediff.training import Adam

Feeds = dict[str, np.ndarray]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
LEARNING_RATE = 1e-5
rng = np.random.default_rng(0)

# In a new process, so that nothing is cached, and the peak of memory is the import's own.
IMPORT = """
import resource, sys, time
from samediff.interop import import_onnx
import jax; jax.numpy.zeros(1).block_until_ready()
before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
started = time.perf_counter()
import_onnx(sys.argv[1])
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - started, int(peak.split()[1]) * 1024 - before)
"""


def tokens(batch: int, length: int) -> Feeds:
    """Sentences of which the first is full, and the others are padded by up to a quarter."""
    ids, lengths = (
        rng.integers(1000, 30000, (batch, length)),
        length - np.arange(batch) * length // (4 * batch),
    )
    mask = (np.arange(length) < lengths[:, None]).astype("int64")
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * ids}


def images(batch: int) -> Feeds:
    return {"x": rng.normal(size=(batch, 3, 224, 224)).astype("float32")}


def inference(path: Path, sd: SameDiff, feeds: Feeds) -> dict[str, Repeater]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(path, options)
    ours = sd.compile(list(feeds), session.get_outputs()[0].name)
    np.testing.assert_allclose(ours(*feeds.values())[0], session.run(None, feeds)[0], rtol=1e-4, atol=1e-4)
    return {
        "ours": repeated(lambda: ours(*feeds.values())),
        "peer": repeated(lambda: session.run(None, feeds)),
    }


def fine_tuning(path: Path, model: torch.nn.Module, feeds: Feeds) -> dict[str, Repeater]:
    """Adam on every weight. MiniLM's classes are the features of its first token, so it needs no head."""
    batch = len(next(iter(feeds.values())))
    data = feeds | {"labels": rng.integers(100, size=batch)}
    sd = import_onnx(path, trainable=True)
    logits = sd["out"] if "out" in sd else sd["last_hidden_state"][:, 0]
    sd.loss.sparse_softmax_cross_entropy(sd.placeholder("labels", (None,), "int64"), logits)
    sd.set_training_config(TrainingConfig(Adam(LEARNING_RATE)))
    updater = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

    def ours(steps: int) -> float:
        rows = {name: np.concatenate([x] * steps) for name, x in data.items()}
        return sd.fit(rows, batch_size=batch, shuffle=False, progress=False).loss[0]

    def peer() -> float:
        *inputs, labels = map(torch.from_numpy, data.values())
        out = model(*(x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs))
        loss = torch.nn.functional.cross_entropy(out if out.ndim == 2 else out[:, 0], labels)
        updater.zero_grad()
        loss.backward()
        updater.step()
        return loss.item()

    for _ in range(2):  # the second loss shows that the gradients agree
        np.testing.assert_allclose(ours(1), peer(), rtol=2e-3)
    return {"ours": ours, "peer": repeated(peer)}


def report(model: str, size: str, rivals: dict[str, Repeater], count: int) -> None:
    runs = {name: functools.partial(repeat, count) for name, repeat in rivals.items()}
    ours, peer = (seconds / count for seconds in best_seconds(runs, rounds=4, pause=0.1).values())
    print_row(model, size, f"{ours * 1e3:.3g}", f"{peer * 1e3:.3g}", f"{peer / ours:.2f}x")


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="words that a row must have, such as 'inference MiniLM'")
    wanted = set(parser.parse_args().only.split())
    print(
        ", ".join(f"{name} {version(name)}" for name in ("jax", "onnxruntime", "torch")), f"on {CORES} cores"
    )
    torch.set_num_threads(CORES)
    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    resnet = torch_models.export(
        torch_models.resnet18(), torch.zeros(2, 3, 224, 224), folder / "r.onnx", 1, dynamo=False
    )
    peers = {
        minilm: lambda: torch_models.MiniLm(minilm),
        resnet: lambda: torch_models.folded(torch_models.resnet18()).to(memory_format=torch.channels_last),
    }
    rows = [  # with the numbers of predictions and of steps in a run
        ("MiniLM", "1x16", minilm, tokens(1, 16), 200, 32),
        ("MiniLM", "8x128", minilm, tokens(8, 128), 8, 3),
        ("ResNet-18", "1", resnet, images(1), 40, 12),
        ("ResNet-18", "16", resnet, images(16), 3, 2),
    ]
    print_header("Inference, ms", "Input", "samediff", "ONNX Runtime", "Speed-up")
    for name, size, path, feeds, calls, _ in rows:
        if wanted <= {"inference", name, size}:
            report(name, size, inference(path, import_onnx(path), feeds), calls)
    print_header("Fine-tuning step, ms", "Input", "samediff", "PyTorch", "Speed-up")
    for name, size, path, feeds, _, steps in rows:
        if wanted <= {"fine-tuning", name, size}:
            report(name, size, fine_tuning(path, peers[path](), feeds), steps)
    if wanted <= {"import"} and sys.platform == "linux":
        seconds, extra = map(float, subprocess.check_output([sys.executable, "-c", IMPORT, minilm]).split())
        print(f"\nMiniLM imports in {seconds:.1f} s and {extra / minilm.stat().st_size:.1f} times its size.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
