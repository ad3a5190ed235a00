"""The real ONNX models that the other benchmarks use: downloaded, or exported with PyTorch.

    python benchmarks/models.py [NAME]...

Each model is made once, as NAME.onnx with valid inputs in NAME.npz, in the folder that OPDEF_MODELS names
(by default build/models). Making them needs the `bench` extra. `simplified` keeps other tools' results there.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("OPDEF_MODELS", "build/models"))
PEERS = ("onnxslim", "onnxsim", "onnxscript", "onnxoptimizer", "onnxruntime")

IDS = np.random.default_rng(0).integers(1, 100, (2, 9))
TEXT = {"input_ids": IDS, "attention_mask": np.int64(np.arange(9) < [[9], [6]]), "token_type_ids": IDS * 0}
IMAGES = {"image": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}


def model(name: str) -> Path:
    path = FOLDER / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".npz"), **MAKERS[name](path))
    return path


def inputs(name: str) -> dict:
    return dict(np.load(model(name).with_suffix(".npz")))


def simplified(source: Path, peer: str, seconds: float = 900) -> Path | None:
    """What another optimiser makes of a model, or None if it fails. It runs in a process of its own."""
    stem = source.parent.name if source.stem == "model" else source.stem
    target = FOLDER / "peers" / f"{stem}.{peer}.onnx"
    failed = target.with_suffix(".failed")
    if not target.exists() and not failed.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_suffix(".part.onnx")
        command = [sys.executable, __file__, "--peer", peer, source, unfinished]
        try:
            subprocess.run(command, capture_output=True, timeout=seconds, check=True)
            unfinished.rename(target)
        except subprocess.SubprocessError as error:
            failed.write_bytes(error.stderr or b"")
    return target if target.exists() else None


def run_peer(peer: str, source: str, target: str) -> None:
    import importlib

    import onnx

    module = importlib.import_module("onnxscript.optimizer" if peer == "onnxscript" else peer)
    if peer == "onnxruntime":
        options = module.SessionOptions()
        # The highest level whose result other runtimes can read.
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = target
        module.InferenceSession(source, options, ["CPUExecutionProvider"])
    elif peer == "onnxsim":
        onnx.save(module.simplify(onnx.load(source))[0], target)
    else:
        onnx.save((module.slim if peer == "onnxslim" else module.optimize)(onnx.load(source)), target)


def download(repository: str, file: str, feeds: dict, path: Path) -> dict:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)  # some peers refuse the cache's link
    return feeds


def minilm_float16(path: Path) -> dict:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(onnx.load(model("minilm")), keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, path)
    return TEXT


def resnet50_qdq(path: Path) -> dict:
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Images(CalibrationDataReader):
        get_next = partial(next, iter([IMAGES]), None)

    quantize_static(model("resnet50"), path, Images())
    return IMAGES


def export(network, call: Callable, feeds: dict, axes: dict, outputs: list, path: Path, dynamo=False) -> dict:
    """Export `call(network, *tensors)`. `axes` names the dynamic sizes of each input."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *tensors):
            return call(self.network, *tensors)

    if dynamo:
        options = {"dynamic_shapes": (tuple(axes[name] for name in feeds),), "external_data": False}
        options["optimize"] = False
    else:
        options = {"dynamic_axes": axes, "opset_version": 17, "do_constant_folding": call is not logits}
    tensors = tuple(map(torch.from_numpy, feeds.values()))
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(), tensors, path, input_names=list(feeds), output_names=outputs, dynamo=dynamo,
            **options,
        )  # fmt: skip
    return feeds


def logits(network, image):
    return network(image).logits


def resnet50(path: Path) -> dict:
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(network, logits, IMAGES, {"image": {0: "batch"}}, ["logits"], path)


def randomised(kind: str, **settings):
    """A real architecture at a small size, with no weight left at 0 or 1."""
    import torch
    import transformers

    torch.manual_seed(0)
    factory = getattr(transformers, kind)
    network = factory(factory.config_class(attn_implementation="eager", **settings))
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network


def convnext(path: Path) -> dict:
    sizes = {"hidden_sizes": [24, 48, 96, 192], "depths": [1, 1, 2, 1], "layer_scale_init_value": 0.5}
    network = randomised("ConvNextForImageClassification", num_labels=10, **sizes)
    return export(network, logits, IMAGES, {"image": {0: "batch"}}, ["logits"], path, dynamo=True)


def decoder(network, layers: int, heads: int, width: int, path: Path, dynamo: bool) -> dict:
    from transformers import DynamicCache

    def call(network, ids, mask, *past):
        cache = DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = network(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(one for layer in cache.layers for one in (layer.keys, layer.values))

    names = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    random = np.random.default_rng(0)
    feeds = {"input_ids": IDS[:, :5].copy(), "attention_mask": np.ones((2, 8), np.int64)}
    feeds |= {f"past.{name}": random.standard_normal((2, heads, 3, width), np.float32) for name in names}
    axes = {name: {0: "batch", 2: "past"} for name in feeds}
    axes |= {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    return export(network, call, feeds, axes, ["logits", *(f"present.{n}" for n in names)], path, dynamo)


def distilgpt2(path: Path) -> dict:
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    return decoder(network, 6, 12, 64, path, dynamo=False)


def llama(path: Path) -> dict:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    network = randomised("LlamaForCausalLM", vocab_size=1000, num_hidden_layers=2, **sizes)
    return decoder(network, 2, 2, 32, path, dynamo=True)


def t5(path: Path) -> dict:
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    network = randomised("T5ForConditionalGeneration", vocab_size=1000, **sizes)
    feeds = {"input_ids": IDS, "attention_mask": TEXT["attention_mask"], "decoder_ids": IDS[:, :4].copy()}
    axes = {name: {0: "batch", 1: "source"} for name in feeds} | {"decoder_ids": {0: "batch", 1: "target"}}

    def call(network, ids, mask, decoder_ids):
        return network(ids, mask, decoder_input_ids=decoder_ids, use_cache=False).logits

    return export(network, call, feeds, axes, ["logits"], path)


def whisper(path: Path) -> dict:
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 128))
    }
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    network = randomised(
        "WhisperForConditionalGeneration", vocab_size=1000, d_model=64, max_source_positions=100, **sizes,
        **tokens,
    )  # fmt: skip
    sound = np.random.default_rng(0).standard_normal((2, 80, 200), np.float32)
    feeds = {"features": sound, "decoder_ids": IDS[:, :4].copy()}
    axes = {"features": {0: "batch"}, "decoder_ids": {0: "batch", 1: "target"}}

    def call(network, features, decoder_ids):
        return network(features, decoder_input_ids=decoder_ids, use_cache=False).logits

    return export(network, call, feeds, axes, ["logits"], path, dynamo=True)


MAKERS: dict[str, Callable[[Path], dict]] = {
    "minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", TEXT),
    "minilm_int8": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", TEXT),
    "piper": partial(
        download,
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        # With both noise scales at 0, the voice is deterministic.
        {"input": IDS, "input_lengths": np.array([9, 9]), "scales": np.float32([0, 1, 0])},
    ),
    "kokoro": partial(
        download,
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        {"input_ids": IDS[:1], "style": np.full((1, 256), 0.05, np.float32), "speed": np.float32([1])},
    ),
    **{one.__name__: one for one in (resnet50, t5, whisper, convnext, llama, distilgpt2)},
    **{one.__name__: one for one in (minilm_float16, resnet50_qdq)},
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_peer(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or MAKERS:
            print(model(name))
