"""InferMeta functions of ops with three inputs."""

from opdef.graph.meta import Dim, MetaTensor
from opdef.infermeta.binary import bmm, matmul, mul
from opdef.infermeta.dims import broadcast, channels_last, common_dtype, product, ranked
from opdef.infermeta.enforce import enforce, enforce_eq, enforce_ge, enforce_one_of


def where(condition: MetaTensor, x: MetaTensor, y: MetaTensor) -> MetaTensor:
    enforce(
        condition.dtype is None or condition.dtype.kind == "b", f"Condition must be bool, but is {condition}"
    )
    return MetaTensor(broadcast(condition.shape, broadcast(x.shape, y.shape)), common_dtype(x, y))


def masked_fill(x: MetaTensor, mask: MetaTensor, value: MetaTensor) -> MetaTensor:
    return where(mask, x, MetaTensor(() if value.size == 1 else value.shape))


def lerp(x: MetaTensor, y: MetaTensor, weight: MetaTensor) -> MetaTensor:
    return MetaTensor(broadcast(broadcast(x.shape, y.shape), weight.shape), common_dtype(x, y, weight))


def addmm(input: MetaTensor, X: MetaTensor, y: MetaTensor) -> MetaTensor:
    out = matmul(MetaTensor(ranked(X, 2, "X"), X.dtype), MetaTensor(ranked(y, 2, "Y"), y.dtype))
    return _plus(out, "Input", input)


def baddbmm(input: MetaTensor, X: MetaTensor, y: MetaTensor) -> MetaTensor:
    return _plus(bmm(X, y), "Input", input)


def _plus(out: MetaTensor, name: str, term: MetaTensor) -> MetaTensor:
    fits = not out.conflicts(MetaTensor(broadcast(out.shape, term.shape)))
    enforce(fits, f"{name} {term} does not broadcast to {out}")
    return out


def fc(
    x: MetaTensor, w: MetaTensor, bias: MetaTensor | None, in_num_col_dims: int, activation_type: str
) -> MetaTensor:
    enforce_one_of("activation_type", activation_type, ("", "relu"))
    weights = ranked(w, 2, "W")
    check_sizes(weights[1], Bias=bias)
    return mul(x, MetaTensor(weights, w.dtype), in_num_col_dims, 1)


def linear(x: MetaTensor, weight: MetaTensor, bias: MetaTensor, transpose_weight: bool) -> MetaTensor:
    return _plus(matmul(x, weight, trans_y=transpose_weight), "bias", bias)


def check_sizes(size: Dim, **tensors: MetaTensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.size != size:
            enforce_eq(tensor.size, size, f"{name} must hold {size} numbers, but is {tensor}")


def channels_of(x: MetaTensor, data_layout: str) -> Dim:
    last = channels_last(data_layout, "data_layout")
    if x.shape is None:
        return None
    enforce_ge(len(x.shape), 2, "X must have at least 2 dimensions")
    return x.shape[-1 if last else 1]


def statistic(x: MetaTensor, *dims: Dim) -> MetaTensor:
    """Means and variances of half-precision tensors are float32."""
    return MetaTensor(dims, "float32" if x.dtype is not None and x.dtype.itemsize < 4 else x.dtype)


def affine_channel(x: MetaTensor, scale: MetaTensor, bias: MetaTensor, data_layout: str) -> MetaTensor:
    check_sizes(channels_of(x, "NCHW" if data_layout == "NCHW" else "NHWC"), Scale=scale, Bias=bias)
    return x


def layer_norm(
    x: MetaTensor, scale: MetaTensor | None, bias: MetaTensor | None, begin_norm_axis: int
) -> tuple[MetaTensor, ...]:
    if x.shape is None:
        return (x,)
    enforce(0 <= begin_norm_axis < len(x.shape), f"begin_norm_axis {begin_norm_axis} is not an axis of {x}")
    check_sizes(product(x.shape[begin_norm_axis:]), Scale=scale, Bias=bias)
    moments = statistic(x, *x.shape[:begin_norm_axis])
    return x, moments, moments


def group_norm(
    x: MetaTensor, scale: MetaTensor | None, bias: MetaTensor | None, groups: int, data_layout: str
) -> tuple[MetaTensor, ...]:
    channels = channels_of(x, data_layout)
    enforce(
        groups >= 1 and (not isinstance(channels, int) or channels % groups == 0),
        f"groups {groups} must divide the channels of {x}",
    )
    check_sizes(channels, Scale=scale, Bias=bias)
    moments = statistic(x, x.shape[0] if x.shape else None, groups)
    return x, moments, moments


def instance_norm(x: MetaTensor, scale: MetaTensor | None, bias: MetaTensor | None) -> MetaTensor:
    check_sizes(channels_of(x, "NCHW"), Scale=scale, Bias=bias)
    return x


def quantize_linear(x: MetaTensor) -> MetaTensor:
    """The whole numbers are held in the input's own dtype."""
    return x


def dequantize_linear(x: MetaTensor, scale: MetaTensor, only_observer: bool) -> MetaTensor:
    return x if only_observer else MetaTensor(x.shape, scale.dtype)


def roi_pool(x: MetaTensor, ROIs: MetaTensor, pooled_height: int, pooled_width: int) -> MetaTensor:
    count, corners = ranked(ROIs, 2, "ROIs")
    enforce_eq(corners, 4, f"ROIs must hold 4 coordinates for each box, but is {ROIs}")
    return MetaTensor((count, ranked(x, 4, "X")[1], pooled_height, pooled_width), x.dtype)
