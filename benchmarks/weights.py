"""The memory that loading, hashing, optimising and saving a model take, beside the size of its weights.

    python benchmarks/weights.py [MODEL]...

With no model, it makes a chain of MatMuls with 2.25 GiB of external data in a temporary folder. Each step
runs in a process of its own, and none is verified. onnx's own load and save are the peer. Linux only.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import opdef
from opdef.graph.summary import weight_bytes

STEPS = {
    "load": "import opdef; opdef.load(source)",
    "load, hash": "import opdef; [value.weight.digest for value in opdef.load(source).graph.weights]",
    "load, optimise, save": "import opdef; opdef.save(opdef.optimize(source, verify=False).model, target)",
    "onnx: load, save": "import onnx; onnx.save(onnx.load(source), target, save_as_external_data=True)",
}
# A child's own high-water mark: the one in its resource usage includes this process's.
REPORT = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def large_model(folder: Path, layers: int = 36, width: int = 4096) -> Path:
    nodes, weights, random = [], [], np.random.default_rng(0)
    with (folder / "large.data").open("wb") as stream:
        for index in range(layers):
            tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[width, width])
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (
                ("location", "large.data"),
                ("offset", stream.tell()),
                ("length", 4 * width**2),
            ):
                tensor.external_data.add(key=key, value=str(value))
            stream.write((random.random((width, width), np.float32) - 0.5) * np.float32(0.05))
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"t{index}", tensor.name], [f"m{index}"]))
            nodes.append(helper.make_node("Identity", [f"m{index}"], [f"i{index}"]))
            nodes.append(helper.make_node("Tanh", [f"i{index}"], [f"t{index + 1}"]))
    ends = [[helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, ["N", width])] for i in (0, layers)]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "large.onnx")
    return folder / "large.onnx"


def measure(step: str, source: Path) -> tuple[float, float]:
    """The peak megabytes and the CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        script = f"import sys; source, target = sys.argv[1:]; {step}; {REPORT}"
        command, start = [sys.executable, "-c", script, source, f"{folder}/out.onnx"], os.times()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    return int(done.stdout) * 1024 / 1e6, sum(os.times()[2:4]) - sum(start[2:4])


def main() -> None:
    print("| Model | Weights | Step | Peak memory | CPU |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for source in list(map(Path, sys.argv[1:])) or [large_model(Path(folder))]:
            size = weight_bytes(opdef.load(source)) / 1e6
            for name, step in STEPS.items():
                peak, seconds = measure(step, source)
                print(
                    f"| {source.stem} | {size:,.0f} MB | {name} | {peak:,.0f} MB | {seconds:.1f} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
