"""The plot of the error along a graph. It holds numbers only, never a name from a model."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from opdef.equivalence.results import Compared

MAX_POINTS = 600
_FLOOR, _CEILING = 1e-8, 1e2  # where no error and an infinite one are drawn


def error_plot(tensors: Sequence[Compared]) -> str:
    """An SVG element. In a long graph each point is the worst of a run of tensors."""
    errors = np.clip([tensor.error for tensor in tensors], _FLOOR, _CEILING)
    runs = np.array_split(np.arange(len(tensors)), min(len(tensors), MAX_POINTS))
    worst = np.array([run[np.argmax(errors[run])] for run in runs])
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "opdef", "font.size": 9}):
        figure = Figure(figsize=(9, 2.6), layout="constrained")
        axes = figure.add_subplot()
        axes.plot(worst + 1, errors[worst], ".-", color="#2563eb", linewidth=0.8, markersize=4)
        axes.set(yscale="log", xlabel="tensors compared, in running order", ylabel="relative error")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        stream = io.StringIO()
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    return svg[svg.index("<svg") :]
