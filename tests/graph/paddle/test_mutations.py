"""A damaged file loads and saves, or is refused with a message. OPDEF_MUTATIONS sets how many are tried."""

import json
import os
import random
from contextlib import suppress

import pytest
from google.protobuf.message import Message

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph import load, save
from opdef.proto.program_pb2 import ProgramDesc
from support.paddle_models import legacy_model, op, to_pir
from support.paddle_programs import INPUTS, random_program

COUNT = int(os.environ.get("OPDEF_MUTATIONS", "25"))
NUMBERS = [0, 1, -1, 2, 3, 7, 8, 13, 14, 17, 99, 2**31 - 1, -(2**31)]
JSON_VALUES = [
    *NUMBERS,
    None,
    True,
    0.5,
    1e308,
    10**400,
    "",
    "\ud800",
    "NULL",
    "1.add_",
    "0.split",
    [],
    [[]],
    {},
]


def mutate_bytes(data, rng):
    at, size = rng.randrange(len(data)), rng.choice([1, 1, 2, 8, 64])
    middle = rng.choice([b"", rng.randbytes(size), b"\xff" * size, data[at : at + size] * 2])
    return data[:at] + middle + (data[at + size :] if rng.random() < 0.9 else b"")


def mutate_json(data, rng):
    def places(node):
        for key in (
            list(node) if isinstance(node, dict) else range(len(node) if isinstance(node, list) else 0)
        ):
            yield node, key
            yield from places(node[key])

    document = json.loads(data)
    found = list(places(document))
    (parent, key), kind = rng.choice(found), rng.random()
    if kind < 0.25:
        del parent[key]
    else:
        alike = [other[name] for other, name in found if name == key]
        parent[key] = json.loads(json.dumps(rng.choice(alike if kind < 0.65 else JSON_VALUES)))
    return json.dumps(document).encode()


def mutate_message(data, rng):
    def places(message):
        for field, value in message.ListFields():
            yield message, field.name, value
            for child in [value] if isinstance(value, Message) else value if field.message_type else ():
                yield from places(child)

    program = ProgramDesc.FromString(data)
    found = [place for block in program.blocks for place in places(block)]
    message, name, value = rng.choice(found)
    other = rng.choice([v for m, n, v in found if n == name and type(m) is type(message)])
    if rng.random() < 0.2 or isinstance(value, Message):
        message.ClearField(name)
    elif isinstance(value, int | float | str | bytes):
        setattr(message, name, rng.choice([other, *NUMBERS]) if type(value) is int else other)
    elif rng.random() < 0.5:
        del value[rng.randrange(len(value))]
    else:
        value.append(rng.choice(other))
    return program.SerializePartialToString()


@pytest.fixture(params=["cond", "while_loop", "conv_bn_nhwc", "overwriting", "lists"])
def graph_of(request, sample, tmp_path):
    def graph(format):
        if request.param == "overwriting":
            path = random_program(tmp_path / "made", random.Random(3), state=True)
        elif request.param == "lists":
            ops = [
                op("split", "x", ["a", "b"], num=2),
                op("concat", ["b", "a"], "c"),
                op(
                    "set_value",
                    {"Input": "c"},
                    "c",
                    axes=[0],
                    starts=[0],
                    ends=[1],
                    steps=[1],
                    values=[1.0],
                    shape=[1],
                ),
                op("cast", "c", "d", in_dtype=5, out_dtype=2),
                op("reshape2", {"X": "z", "Shape": "d"}, "e", shape=[1, 2]),
            ]
            path = legacy_model(tmp_path / "made", ops, INPUTS, {"w": INPUTS["x"]}, ["e", "w"])
        else:
            return sample(f"{request.param}.{format}")
        return to_pir(path) if format == "pir" else path

    return graph


@pytest.mark.parametrize(
    ("format", "suffix", "mutate"),
    [
        ("legacy", ".pdmodel", mutate_bytes),
        ("legacy", ".pdmodel", mutate_message),
        ("legacy", ".pdiparams", mutate_bytes),
        ("pir", ".json", mutate_bytes),
        ("pir", ".json", mutate_json),
    ],
)
def test_a_mutation_loads_or_is_refused(graph_of, tmp_path, monkeypatch, format, suffix, mutate):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    path = graph_of(format)
    target = path.with_suffix(suffix)
    original, refusals = target.read_bytes(), 0
    for seed in range(COUNT):
        target.write_bytes(mutate(original, random.Random(seed)))
        try:
            model = load(path)
        except (InputError, UnsupportedError) as error:
            assert str(error).startswith(str(path.parent)), seed
            refusals += 1
            continue
        assert all(value.weight.array.shape == value.meta.shape for value in model.graph.weights), seed
        load(save(model, tmp_path / "same"))
        for node in model.graph:
            for value in node.output_values:
                value.name += "_edited"
        with suppress(OpdefError):
            save(model, tmp_path / ("a.json" if seed % 2 else "b.pdmodel"))
    assert refusals
