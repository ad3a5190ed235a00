"""The ten Paddle models that `optimize.py` measures, each with an input.

    python benchmarks/paddle_models.py [NAME]...

Three are PaddleOCR's published models. Two more are its published graphs, which come without weights, and
five are networks of paddle.vision in PIR. Those seven get random weights and batch statistics. Each is made
once, in the folder that OPDEF_MODELS names.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
from models import FOLDER

import opdef
from opdef.graph import Weight

PUBLISHED = Path(__file__).resolve().parents[2] / "shared" / "paddle" / "published"


def model(name: str) -> tuple[Path, dict]:
    """The graph file, and inputs for it."""
    folder = FOLDER / "paddle" / name
    if not (folder / "inputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        shape = MAKERS[name](folder)
        image = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.savez(folder / "inputs.npz", **{opdef.load(folder).graph.inputs[0].name: image})
    return opdef.load(folder).path, dict(np.load(folder / "inputs.npz"))


def published(name: str, shape: tuple, folder: Path) -> tuple:
    for file in (PUBLISHED / name).glob("model.*"):
        shutil.copyfile(file, folder / file.name)
    return shape


def with_random_weights(name: str, shape: tuple, folder: Path) -> tuple:
    graph, random = opdef.load(PUBLISHED / "graphs" / name), np.random.default_rng(0)
    for value in graph.missing_weights:
        sizes = value.meta.shape
        if len(sizes) > 1:
            data = random.normal(0, np.prod(sizes[1:] if len(sizes) > 2 else sizes[:1]) ** -0.5, sizes)
        else:
            data = random.uniform(0.5, 1, sizes)  # a variance must be positive
        value.weight = Weight(np.asarray(data, value.meta.dtype))
    opdef.save(graph, folder / f"model{Path(name).suffix}")
    return shape


def vision(name: str, batch: int | None, folder: Path) -> tuple:
    import paddle

    paddle.seed(0)
    network = getattr(paddle.vision.models, name)()
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.set_value(paddle.uniform(parameter.shape, min=0.5, max=1.0))
    network.eval()
    paddle.jit.save(network, str(folder / "model"), [paddle.static.InputSpec([batch, 3, 224, 224], name="x")])
    return (batch or 2, 3, 224, 224)


MAKERS = {
    "ocr_cls": partial(published, "ocr_cls.legacy", (3, 3, 48, 192)),
    "ocr_det": partial(published, "ocr_det.legacy", (1, 3, 256, 256)),
    "textline": partial(published, "textline.pir", (3, 3, 80, 160)),
    "ocr_v4_rec": partial(with_random_weights, "ocr_v4_rec.pdmodel", (2, 3, 48, 160)),
    "ocr_v5_rec": partial(with_random_weights, "ocr_v5_rec.json", (2, 3, 48, 160)),
    "mobilenet_v1": partial(vision, "mobilenet_v1", None),
    "mobilenet_v2": partial(vision, "mobilenet_v2", 1),
    "mobilenet_v3": partial(vision, "mobilenet_v3_small", None),
    "shufflenet_v2": partial(vision, "shufflenet_v2_x1_0", None),
    "resnet18": partial(vision, "resnet18", 1),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MAKERS:
        print(model(name)[0])
