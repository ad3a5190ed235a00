"""Paddle itself, with no pass run, as the judge of what a model file computes."""

import os
from pathlib import Path

import numpy as np

# PIR runs these even when told to optimise nothing.
_ALWAYS_ON = (
    "common_subexpression_elimination_pass",
    "constant_folding_pass",
    "dead_code_elimination_pass",
    "inplace_pass",
    "transfer_layout_pass",
    "auto_layout_pass",
)


def import_paddle():
    os.environ.setdefault("GLOG_minloglevel", "2")
    import paddle

    paddle.disable_signal_handler()
    return paddle


def graph_file(path):
    path = Path(path)
    return (
        next(p for p in path.glob("model.*") if p.suffix in (".pdmodel", ".json")) if path.is_dir() else path
    )


def paddle_runner(path):
    """A function from inputs to outputs. It keeps the model's state between calls."""
    inference = import_paddle().inference
    path = graph_file(path)
    weights = path.with_suffix(".pdiparams")
    config = inference.Config(str(path), str(weights) if weights.exists() else "")
    is_pir = path.suffix == ".json"
    config.enable_new_ir(is_pir)
    config.enable_new_executor(is_pir)
    config.disable_mkldnn()
    config.disable_glog_info()
    config.switch_ir_optim(False)
    if is_pir:
        config.enable_custom_passes([], True)
        for name in _ALWAYS_ON:
            config.delete_pass(name)
    predictor = inference.create_predictor(config)

    def run(inputs):
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(np.array(inputs[name], order="C"))
        predictor.run()
        return {
            name: predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()
        }

    return run


def run_in_paddle(path, inputs):
    """Run a .pdmodel, a PIR .json, or a folder holding `model.*`. The outputs are in the model's order."""
    return paddle_runner(path)(inputs)
