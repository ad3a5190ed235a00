"""Generated inputs must run in the engine, and must cover what ordinary draws miss."""

import numpy as np
import pytest

import opdef
from opdef.difftest.draws import STYLES, draw
from opdef.difftest.inputs import InputGenerator
from opdef.errors import InputError, UnsupportedError
from opdef.graph.onnx import from_proto
from support.onnx_models import parse
from support.onnx_rewrites import session
from support.paddle_models import legacy_model, op
from support.shared import SHARED, needs_shared

DECODER = """g (float[batch, tokens, 4] x, int64[batch, total] mask, float[batch, past, 4] cache)
    => (float[] y) <int64[1] last = {2}> {
    all = Concat<axis = 1>(cache, x)
    column = Unsqueeze(mask, last)
    weights = Cast<to = 1>(column)
    y = Mul(all, weights)
}"""


def generator(text, **options):
    return InputGenerator(from_proto(parse(text, opset=18, domains=', "ai.onnx.ml": 3')), **options)


def sets_that_run(text, **options):
    engine = session(parse(text, opset=18, domains=', "ai.onnx.ml": 3'))
    sets = list(generator(text, **options).sets())
    for each in sets:
        engine.run(None, each.arrays)
    return sets


def test_a_decoder_gets_a_mask_that_fits_an_empty_cache_and_a_long_sequence():
    sets = sets_that_run(DECODER)
    usual = [each.sizes for each in sets if each.ordinary]
    assert all(size["total"] == size["past"] + size["tokens"] != 2 * size["past"] for size in usual)
    assert any(each.sizes["past"] == 0 < each.sizes["tokens"] for each in sets)
    assert any(each.sizes["tokens"] > 256 for each in sets)
    assert set(np.unique(sets[0].arrays["mask"])) == {0, 1}


def test_named_sizes_take_each_given_value():
    sets = sets_that_run(DECODER, dims={"past": [0, 64]})
    assert {each.sizes["past"] for each in sets if each.ordinary} == {0, 64}
    sizes = generator(DECODER).sized({("x", 1): 65}).sizes
    assert (sizes["tokens"], sizes["total"]) == (65, 65 + sizes["past"])


def test_a_given_shape_fixes_the_sizes_of_its_names():
    arrays = next(generator(DECODER, shapes={"x": [5, 7, 4]}).sets()).arrays
    assert arrays["x"].shape == (5, 7, 4)
    assert arrays["mask"].shape == (5, 7 + arrays["cache"].shape[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"seq": [1]}}, "no size named 'seq'; its dynamic sizes are: batch, tokens, total, past"),
        ({"dims": {"past": [-1]}}, "0 or more"),
        ({"dims": {"past": [3], "tokens": [4], "total": [5]}}, "cannot take .*Mul 'y' needs"),
        ({"dims": {"batch": [3]}, "shapes": {"x": [2, 1, 4]}}, "fixed at 2"),
        ({"shapes": {"z": [1]}}, "the inputs are: x, mask, cache"),
        ({"shapes": {"x": [1, 1, 5]}}, "does not fit input 'x'"),
    ],
)
def test_sizes_that_cannot_be_had_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        list(generator(DECODER, **options).sets())


@pytest.mark.parametrize(
    "text",
    [
        "g (float[N] x) => (float[] y) <int64[2] s = {7, 11}> { y = Reshape(x, s) }",
        "g (float[2, 6] x, int64[3] s) => (float[] y) { y = Reshape(x, s) }",
        "g (float[1, 1, H, W] x) => (float[] y) { y = SpaceToDepth<blocksize = 7>(x) }",
        "g (float[1, 1, T] x) => (float[] y) { y = MaxPool<kernel_shape = [400], strides = [320]>(x) }",
        "g (float[N, C, 5] x) => (float[] y) <float[3] s = {1, 2, 3}> { y = InstanceNormalization(x, s, s) }",
        "g (float[N, 3] x, int64[1] k) => (float[] y) { y, i = TopK(x, k) }",
        'g (float[1, 128, 1] x, int64 step, int64 n) => (float[] y) { y = STFT(x, step, "", n) }',
        "g (int64 a, int64 b, int64 step) => (int64[] y) { y = Range(a, b, step) }",
        "g (int32[N] a, int32[N] b) => (int32[] y) { y = Div(a, b) }",
        "g (float[2, 3] x, int64[2] axes) => (float[] y) { y = Unsqueeze(x, axes) }",
        "g (float[2, 3] x, int32 axis) => (float[] y) { y = CumSum(x, axis) }",
        "g (float[N, 3] x, int64[M, 2] at) => (float[] y) { y = GatherND(x, at) }",
        "g (seq(float[2, N]) s) => (float[] y) { y = ConcatFromSequence<axis = 0>(s) }",
        """g (float[1, 1, H] x) => (float[] y) <float[3] up = {1, 1, 24}> {
            p = MaxPool<kernel_shape = [24], strides = [24]>(x)  u = Resize(p, "", up)  y = Add(u, x) }""",
    ],
)
def test_ordinary_sets_meet_what_the_ops_demand(text):
    engine = session(parse(text, opset=18))
    for each in filter(lambda each: each.ordinary, generator(text).sets()):
        assert engine.run(None, each.arrays)[0].size or "Range" in text


def test_indices_fit_their_table_after_an_offset_and_reach_its_last_row():
    text = """g (int64[N, T] ids) => (float[] y) <float[5] table = {1, 2, 3, 4, 5}, int64 two = {2}> {
        flat = Flatten(ids)  moved = Add(flat, two)  y = Gather(table, moved) }"""
    drawn = np.concatenate([each.arrays["ids"].ravel() for each in sets_that_run(text)])
    assert (drawn.min(), drawn.max()) == (0, 2)


def test_a_long_sequence_stops_at_the_table_of_positions():
    text = """g (float[T] x) => (float[] y) <int64[1] rows = {100}, int64 zero = {0}, int64 one = {1}> {
        table = ConstantOfShape(rows)  n = Size(x)  at = Range(zero, n, one)  y = Gather(table, at) }"""
    assert max(each.sizes["T"] for each in sets_that_run(text)) == 100


def test_a_model_gets_its_own_categories():
    text = """g (string[N] city, int64[N] code) => (int64[] y, bool[] z) <int64 rare = {4711}> {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["Oslo", "北京"], values_int64s = [1, 2]>(city)
        z = Equal(code, rare) }"""
    sets = sets_that_run(text)
    assert {"Oslo", "北京"} <= {city for each in sets for city in each.arrays["city"]}
    assert any(4711 in each.arrays["code"] for each in sets)


def test_an_optional_input_is_given_and_left_out():
    sets = sets_that_run("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert {"x" in each.arrays for each in sets} == {True, False}


def test_sets_like_given_inputs_keep_their_sizes_and_integers():
    given = generator(DECODER, seed=1, shapes={"x": [5, 3, 4]}).sized({"past": 2}).arrays
    for each in filter(lambda each: each.ordinary, generator(DECODER).sets(given)):
        assert each.arrays["mask"] is given["mask"]
        assert each.arrays["x"].shape == (5, 3, 4)
        assert not np.array_equal(each.arrays["x"], given["x"])


def doubling(shape, times):
    steps = " ".join(f"t{n + 1} = Concat<axis = 0>(t{n}, t{n})" for n in range(times))
    return f"g (float[{shape}] t0) => (float[] t{times}) {{ {steps} }}"


def test_sizes_shrink_to_the_memory_budget_and_a_model_beyond_it_is_refused():
    assert max(each.sizes["N"] for each in generator(doubling("N", 25)).sets()) <= 4
    with pytest.raises(UnsupportedError, match=r"a tensor of 4\.3 GB"):
        next(generator(doubling("1", 30)).sets())


def test_the_seed_decides_the_inputs():
    first, again, other = (next(generator(DECODER, seed=seed).sets()).arrays["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint64", "bool", "complex64", object])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_every_style_draws_every_dtype(dtype, shape):
    for style in STYLES:
        array = draw(shape, dtype, style, np.random.default_rng(0))
        assert (array.shape, array.dtype) == (shape, np.dtype(dtype))


def test_a_paddle_model_with_no_named_sizes(tmp_path):
    ops = [
        op("lookup_table_v2", {"Ids": "ids", "W": "table"}, "new"),
        op("concat", ["cache", "new"], "all", axis=1),
        op("elementwise_mul", {"X": "all", "Y": "mask"}, "y"),
    ]
    inputs = {
        "ids": ((-1, -1), "int64"),
        "cache": ((-1, -1, -1), "float32"),
        "mask": ((-1, -1, 1), "float32"),
    }
    model = opdef.load(legacy_model(tmp_path, ops, inputs, {"table": np.ones((3, 5), "float32")}))
    for each in filter(lambda each: each.ordinary, InputGenerator(model).sets()):
        assert opdef.run(model, each.arrays, engine="opdef")["y"].shape == (*each.arrays["mask"].shape[:2], 5)


@needs_shared
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_an_exported_decoder_runs_with_and_without_a_cache(exporter):
    model = opdef.load(SHARED / f"onnx/exported/gpt2_kv.{exporter}/model.onnx")
    engine, sets = session(model.to_proto()), InputGenerator(model).sets()
    wanted = [each for each in sets if each.ordinary or each.title in ("inputs with past=0", "long inputs")]
    assert len(wanted) == 7
    for each in wanted:
        assert np.isfinite(engine.run(None, each.arrays)[0]).all()
