"""Which InferMeta function each Paddle op uses."""

from opdef.infermeta import binary, multiary, nullary, ternary, unary, windows
from opdef.infermeta import unary_layout as layout
from opdef.infermeta import unary_reduce as reduction
from opdef.infermeta.binding import Function
from opdef.registry import PADDLE

_OPS: dict[Function, str] = {
    nullary.arange: "range",
    nullary.created: "assign_value empty fill_constant gaussian_random randint uniform_random",
    nullary.arange_as: "pir::arange",
    nullary.eye: "eye",
    nullary.full_int_array: "full_int_array",
    nullary.linspace: "linspace",
    unary.argsort: "argsort",
    unary.cast: "cast",
    unary.channel_shuffle: "channel_shuffle",
    unary.cumsum: "cumsum",
    unary.diagonal: "diagonal",
    unary.maxout: "maxout",
    unary.dropout: "dropout",
    unary.fill_any_like: "fill_any_like",
    unary.fill_constant_batch_size_like: "fill_constant_batch_size_like",
    unary.one_hot: "one_hot_v2",
    unary.pixel_shuffle: "pixel_shuffle",
    unary.pixel_unshuffle: "pixel_unshuffle",
    unary.predicate: "isfinite_v2 isinf_v2 isnan_v2 logical_not",
    unary.real_valued: "exp expm1 log log10 log1p log2",
    unary.sequence_mask: "sequence_mask",
    unary.shape: "shape",
    unary.shape64: "shape64",
    unary.shuffle_channel: "shuffle_channel",
    unary.size: "size",
    unary.top_k: "top_k_v2",
    unary.trace_op: "trace",
    unary.unchanged: """
        abs acos acosh asin asinh assign atan atanh bitwise_not brelu ceil celu clip cos cosh cumprod elu
        erf flip floor gelu hard_shrink hard_sigmoid hard_swish increment leaky_relu logit logsigmoid mish
        pow reciprocal relu relu6 roll round rsqrt scale selu set_value share_data sigmoid sign silu sin
        sinh softplus softshrink softsign sqrt square stanh swish tan tanh tanh_shrink thresholded_relu
        tril_triu trunc
        index_put lrn put_along_axis rint rrelu scatter scatter_nd_add pir::assign_out_ pir::share_data
    """,
    unary.unchanged_check_axis: "log_softmax norm softmax",
    unary.where_index: "where_index",
    layout.expand: "expand_v2",
    layout.expand_v1: "expand",
    layout.pad: "pad",
    layout.pad3d: "pad3d",
    layout.repeat_interleave: "repeat_interleave",
    layout.reshape: "reshape",
    layout.slice_: "slice",
    layout.split: "split",
    layout.strided_slice: "strided_slice",
    layout.tile: "tile",
    layout.transpose: "transpose",
    layout.unbind: "unbind unstack",
    layout.with_xshape(layout.flatten): "flatten2",
    layout.with_xshape(layout.flatten_range): "flatten_contiguous_range",
    layout.with_xshape(layout.reshape): "reshape2",
    layout.with_xshape(layout.squeeze): "squeeze2",
    layout.with_xshape(layout.transpose): "transpose2",
    layout.with_xshape(layout.unsqueeze): "unsqueeze2",
    reduction.arg_extreme: "arg_max arg_min",
    reduction.logsumexp: "logsumexp",
    reduction.mean: "mean",
    reduction.p_norm: "p_norm",
    reduction.reduce_listed: "reduce_amax reduce_amin",
    reduction.reduce: "frobenius_norm reduce_max reduce_mean reduce_min reduce_prod",
    reduction.reduce_logical: "reduce_all reduce_any",
    reduction.reduce_sum: "reduce_sum",
    binary.atan2: "atan2",
    binary.bmm: "bmm",
    binary.compare: """
        equal greater_equal greater_than less_equal less_than logical_and logical_or logical_xor not_equal
    """,
    binary.dot: "dot",
    binary.elementwise: """
        bitwise_and bitwise_or bitwise_xor elementwise_add elementwise_div elementwise_floordiv
        elementwise_fmax elementwise_fmin elementwise_max elementwise_min elementwise_mod elementwise_mul
        elementwise_pow elementwise_sub elementwise_heaviside copysign
    """,
    binary.embedding: "lookup_table_v2",
    binary.embedding_v1: "lookup_table",
    binary.equal_all: "equal_all",
    binary.allclose: "allclose",
    binary.isclose: "isclose",
    binary.expand_as: "expand_as_v2",
    binary.gather: "gather",
    binary.gather_nd: "gather_nd",
    binary.index_select: "index_select",
    binary.index_sample: "index_sample",
    binary.masked_select: "masked_select",
    binary.matmul: "matmul_v2",
    binary.matmul_v1: "matmul",
    binary.mul: "mul",
    binary.mv: "mv",
    binary.prelu: "prelu",
    binary.swiglu: "swiglu",
    binary.take_along_axis: "take_along_axis",
    ternary.addmm: "addmm",
    ternary.affine_channel: "affine_channel",
    ternary.baddbmm: "baddbmm",
    ternary.dequantize_linear: "dequantize_linear",
    ternary.fc: "fc",
    ternary.group_norm: "group_norm",
    ternary.instance_norm: "instance_norm",
    ternary.layer_norm: "layer_norm",
    ternary.lerp: "lerp",
    ternary.linear: "linear_v2",
    ternary.masked_fill: "masked_fill",
    ternary.quantize_linear: "quantize_linear",
    ternary.roi_pool: "roi_align roi_pool",
    ternary.where: "where",
    multiary.add_n: "sum",
    multiary.batch_norm: "batch_norm",
    multiary.broadcast_tensors: "broadcast_tensors",
    multiary.concat: "concat",
    multiary.einsum: "einsum",
    multiary.meshgrid: "meshgrid",
    multiary.rnn: "rnn pir::rnn",
    multiary.select_input: "select_input",
    multiary.stack: "stack",
    windows.affine_grid: "affine_grid",
    windows.conv: "conv2d conv3d depthwise_conv2d",
    windows.conv_transpose: "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose",
    windows.fractional_pool: "fractional_max_pool2d fractional_max_pool3d",
    windows.grid_sample: "grid_sampler",
    windows.interpolate: """
        bicubic_interp_v2 bilinear_interp bilinear_interp_v2 linear_interp_v2 nearest_interp
        nearest_interp_v2 trilinear_interp_v2
    """,
    windows.lp_pool: "lp_pool2d",
    windows.pool: "pool2d pool3d",
    windows.pool_with_index: "max_pool2d_with_index max_pool3d_with_index",
    windows.unfold: "unfold",
    windows.unpool: "unpool",
}


def qualified(name: str) -> tuple[str, str]:
    """The domain and type of "relu", or of "pir::arange"."""
    domain, _, type_ = name.rpartition("::")
    return domain or PADDLE, type_


INFERMETA = {qualified(op): function for function, ops in _OPS.items() for op in ops.split()}
