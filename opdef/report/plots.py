"""The plot of the error along a graph. It holds numbers only, never a name from a model."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from opdef.difftest.compare import TOLERANCE
from opdef.equivalence.verification import Compared

MAX_POINTS = 600
_FLOOR, _CEILING = 1e-10, 1e2  # where no error and an infinite one are drawn


def error_plot(tensors: Sequence[Compared]) -> str:
    """An SVG element. In a long graph each point is the worst of a run of tensors."""
    errors = np.clip([tensor.error for tensor in tensors], _FLOOR, _CEILING)
    wrong = np.array([not tensor.ok for tensor in tensors])
    runs = np.array_split(np.arange(len(tensors)), min(len(tensors), MAX_POINTS))
    worst = np.array([run[np.argmax(errors[run] + _CEILING * wrong[run])] for run in runs])
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "opdef", "font.size": 9}):
        figure = Figure(figsize=(9, 2.6), layout="constrained")
        axes = figure.add_subplot()
        axes.plot(worst + 1, errors[worst], ".-", color="#2563eb", linewidth=0.8, markersize=4, label="error")
        if wrong.any():
            failed = worst[wrong[worst]]
            axes.plot(failed + 1, errors[failed], "o", color="#dc2626", markersize=4, label="differs")
        axes.axhline(TOLERANCE["float32"], color="#6b7280", linestyle="--", label="float32 tolerance")
        axes.set(yscale="log", ylim=(_FLOOR / 3, _CEILING * 3), yticks=10.0 ** np.arange(-10, 3, 2))
        axes.set(xlabel="tensors compared, in running order", ylabel="relative error")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
        stream = io.StringIO()
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    return svg[svg.index("<svg") :]
