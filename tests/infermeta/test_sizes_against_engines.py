"""Every claim about a size is held against onnxruntime and Paddle. OPDEF_SIZE_GRAPHS=20000 runs many more."""

import os
import random

import numpy as np
import pytest

import opdef
from opdef.errors import InputError, UnsupportedError
from opdef.graph.onnx import from_proto
from opdef.infermeta.sizes import Assume, Sizes
from opdef.runtime.engine import find_engine
from support import size_graphs
from support.onnx_models import in_onnxruntime, one_node
from support.paddle_models import legacy_model
from support.shared import SHARED, needs_shared
from support.sizes import check_run
from support.versions import needs_onnxruntime

GRAPHS = int(os.environ.get("OPDEF_SIZE_GRAPHS", "100"))


def runs_checked(model, session, builder, choose):
    strict, lenient = Sizes(model), Sizes(model, Assume(small=True))
    wraps = any(array.size == 1 and array.item() == 2**30 for array in builder.constants.values())
    count = 0
    for _ in range(12):
        inputs = size_graphs.feeds(builder, choose)
        try:
            arrays = inputs | session.run(inputs, seconds=10)
        except (InputError, UnsupportedError):
            continue
        check_run(strict, arrays)
        if not wraps:
            check_run(lenient, arrays)
        count += 1
    return count


@needs_onnxruntime("1.32", "older releases reduce empty tensors to the wrong shape")
def test_random_onnx_graphs():
    engine, runs, wrong = find_engine("onnx", "onnxruntime", threads=1, isolated=True), 0, []
    for seed in range(GRAPHS):
        choose = random.Random(seed)
        builder = size_graphs.Onnx(choose).grow(1 + seed % 4)
        model = from_proto(builder.proto())
        try:
            with engine.load(model) as session:
                runs += runs_checked(model, session, builder, choose)
        except (InputError, UnsupportedError):
            continue
        except AssertionError as error:
            wrong.append(f"seed {seed}: {str(error).splitlines()[0]}")
    assert not wrong, "\n".join(wrong)
    assert runs > 4 * GRAPHS


def test_random_paddle_graphs(tmp_path):
    engine, runs, wrong = find_engine("paddle", "paddle", threads=1), 0, []
    for seed in range(GRAPHS // 12):
        choose = random.Random(seed)
        builder = size_graphs.Paddle(choose).grow(1 + seed % 3)
        inputs = {name: ((-1,) * rank, "float32") for name, rank in builder.inputs.items()}
        outputs = [names[0] for node in builder.nodes for names in node.outputs.values()]
        try:
            path = legacy_model(tmp_path, builder.nodes, inputs, builder.constants, outputs)
        except (ValueError, IndexError, RuntimeError):  # Paddle's own inference refuses the graph
            continue
        try:
            with engine.load(path) as session:
                runs += runs_checked(opdef.load(path), session, builder, choose)
        except (InputError, UnsupportedError):
            continue
        except AssertionError as error:
            wrong.append(f"seed {seed}: {str(error).splitlines()[0]}")
    assert not wrong, "\n".join(wrong)
    assert runs > GRAPHS // 12


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


X, ROW, BYTES, ONE, ZERO = ones(2, 3, 8), ones(8), ones(2, 3, 8, dtype="uint8"), ones(), np.uint8(0)
IDS, CACHE, LAST = ones(2, 3, dtype="int32"), ones(2, 2, 5, 8), np.int32([7, 7])
WIDE, IMAGE = ones(2, 3, 16), ones(1, 2, 5, 6, dtype="uint8")
SCALED = [ONE, ZERO]


@pytest.mark.parametrize(
    ("op", "arrays", "outputs", "attrs"),
    [
        ("Attention", [X, ones(8, 24), ones(24), IDS], 1, {"num_heads": 2}),
        ("Attention", [X, ones(8, 24), ones(24), None, ones(2, 2, 2, 5, 4)], 2, {"num_heads": 2}),
        ("Attention", [X, ones(8, 12), ones(12)], 1, {"num_heads": 2, "qkv_hidden_sizes": [2, 2, 8]}),
        ("MultiHeadAttention", [X, ones(2, 4, 8), ones(2, 4, 6)], 1, {"num_heads": 2}),
        ("MultiHeadAttention", [WIDE, WIDE, WIDE, None, None, None, CACHE, CACHE], 3, {"num_heads": 2}),
        (
            "GroupQueryAttention",
            [ones(2, 1, 32), ones(2, 1, 16), ones(2, 1, 16), CACHE, CACHE, LAST - 2, np.int32(6)],
            3,
            {"num_heads": 4, "kv_num_heads": 2},
        ),
        ("EmbedLayerNormalization", [IDS, IDS, ones(4, 8), ones(5, 8), ones(2, 8), ROW, ROW, IDS], 2, {}),
        ("SkipLayerNormalization", [X, X, ROW, ROW], 1, {}),
        ("SkipSimplifiedLayerNormalization", [X, X, ROW], 1, {}),
        ("RotaryEmbedding", [X, np.int64([0]), ones(9, 2), ones(9, 2)], 1, {}),
        ("BiasGelu", [X, ROW], 1, {}),
        ("FusedMatMul", [X, ones(5, 8)], 1, {"transB": 1}),
        ("FusedMatMul", [X, ones(3, 8, 4)], 1, {"transBatchA": 1}),
        ("FusedConv", [X, ones(4, 3, 3)], 1, {"activation": "Relu", "strides": [2]}),
        ("DynamicQuantizeMatMul", [X, ones(8, 5, dtype="uint8"), ONE], 1, {}),
        ("MatMulIntegerToFloat", [BYTES, ones(8, 5, dtype="uint8"), ONE, ONE], 1, {}),
        (
            "MatMulNBits",
            [WIDE, ones(5, 1, 8, dtype="uint8"), ones(5)],
            1,
            {"K": 16, "N": 5, "block_size": 16},
        ),
        ("QLinearAdd", [BYTES, *SCALED, BYTES[0], *SCALED, *SCALED], 1, {}),
        ("QLinearGlobalAveragePool", [IMAGE, *SCALED, *SCALED], 1, {"channels_last": 1}),
        ("QLinearAveragePool", [IMAGE, *SCALED, *SCALED], 1, {"kernel_shape": [2, 3], "strides": [2, 2]}),
        ("QLinearConcat", [*SCALED, BYTES, *SCALED, BYTES, *SCALED], 1, {"axis": 1}),
    ],
)
def test_onnxruntimes_own_ops(op, arrays, outputs, attrs):
    arrays = [None if array is None else np.asarray(array) for array in arrays]
    proto = one_node(op, arrays, outputs=outputs, fed=1, domain="com.microsoft", **attrs)
    proto.opset_import.add(domain="com.microsoft", version=1)
    for dim in proto.graph.input[0].type.tensor_type.shape.dim:
        dim.Clear()
    results = in_onnxruntime(proto, {"i0": arrays[0]})
    sizes, named = Sizes(from_proto(proto)), {f"o{at}": array for at, array in enumerate(results)}
    assert check_run(sizes, named | {"i0": arrays[0]}) >= 1
    assert all(sizes[value].shape and sizes[value].dtype for value in sizes.model.graph.outputs)


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "onnx/exported/gpt2_kv.script/model.onnx",
        "onnx/exported/gpt2_kv.dynamo/model.onnx",
        "onnx/exported/bert.script/model.onnx",
        "onnx/exported/vit.dynamo/model.onnx",
        "paddle/published/ocr_det.legacy/model.pdmodel",
        "paddle/models/transformer_block.pir/model.json",
        "paddle/models/while_loop.legacy/model.pdmodel",
        "paddle/models/cond.pir/model.json",
    ],
)
def test_every_size_of_a_real_model_is_known_and_right(name):
    model, inputs = opdef.load(SHARED / name), dict(np.load((SHARED / name).with_name("inputs.npz")))
    sizes = Sizes(model, Assume(names=True, small=True))
    used = [value for node in model.graph for value in node.output_values if value.users]
    names = [value.name for value in used if sizes[value].items is None]
    engine = find_engine(model.dialect, "onnxruntime" if name.startswith("onnx") else "opdef")
    with engine.load(model, values=names) as session:
        arrays = inputs | session.run(inputs)
    assert check_run(sizes, arrays) >= len(names)
    check_run(Sizes(model), arrays)
