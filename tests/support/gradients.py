import numpy as np


def finite_differences(function, x, weights, step=1e-3):
    """The gradient of sum(function(x) * weights), by central differences."""
    x_grad = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        x_grad[index] = ((function(x + nudge) - function(x - nudge)) * weights).sum() / (2 * step)
    return x_grad
