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
from support.paddle_models import legacy_model
from support.shared import SHARED, needs_shared
from support.sizes import check_run

GRAPHS = int(os.environ.get("OPDEF_SIZE_GRAPHS", "300"))


def runs_checked(model, session, builder, choose):
    strict, lenient = Sizes(model), Sizes(model, Assume(nonempty=True, small=True))
    wraps = any(array.size == 1 and array.item() == 2**30 for array in builder.constants.values())
    count = 0
    for _ in range(12):
        inputs = size_graphs.feeds(builder, choose)
        try:
            arrays = inputs | session.run(inputs, seconds=10)
        except (InputError, UnsupportedError):
            continue
        check_run(strict, arrays)
        if not wraps and all(array.size for array in inputs.values()):
            check_run(lenient, arrays)
        count += 1
    return count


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
    for seed in range(GRAPHS // 25):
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
