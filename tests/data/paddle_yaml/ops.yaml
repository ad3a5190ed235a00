# Signatures of a few Paddle ops in the syntax of its YAML files. Paddle's OpProtos are the expected result.
- op : relu
  args : (Tensor x)
  output : Tensor
- op : conv2d
  args : (Tensor input, Tensor filter, int[] strides={1, 1}, int[] paddings={0, 0},
    str padding_algorithm="EXPLICIT", int[] dilations={1, 1}, int groups=1, str data_format="NCHW")
  output : Tensor (out)
- op : concat
  args : (Tensor[] x, Scalar axis=0)
  output : Tensor
- op : argmax
  args : (Tensor x, Scalar(int64_t) axis, bool keepdims = false, bool flatten = false, DataType dtype = DataType::INT64)
  output : Tensor(out)
- op : affine_grid
  args : (Tensor input, IntArray output_shape={}, bool align_corners=true)
  output : Tensor(output)
- op : instance_norm
  args : (Tensor x, Tensor scale, Tensor bias, float epsilon=1e-5f)
  output : Tensor(y), Tensor(saved_mean), Tensor(saved_variance)
  optional : scale, bias
- op : unbind
  args : (Tensor input, int axis = 0)
  output : Tensor[] {axis<0 ? input.dims()[input.dims().size()+axis]:input.dims()[axis]}
- op : sgd_
  args : (Tensor param, Tensor learning_rate, Tensor grad, Tensor master_param, bool multi_precision=false)
  output : Tensor(param_out), Tensor(master_param_out)
  optional : master_param, master_param_out
- op : cast
  args : (Tensor x, DataType dtype)
  output : Tensor(out)
- op : ones
  args : (IntArray shape)
  output : Tensor(out)
  invoke : full(shape, 1)
