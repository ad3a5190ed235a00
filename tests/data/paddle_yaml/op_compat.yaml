- op : relu
  inputs : {x : X}
  outputs : {out : Out}
- op : conv2d
  inputs : {input : Input, filter : Filter}
  outputs : {out : Output}
  extra :
    attrs : [bool use_addto = false, int workspace_size_MB = Limit(), 'float[] Scale_weights = {1.0f}']
- op : concat
  inputs : {x : X}
  outputs : {out : Out}
  scalar :
    axis : {data_type : int, tensor_name : AxisTensor}
- op : argmax(arg_max)
  inputs : {x : X}
  outputs : {out : Out}
  scalar :
    axis : {data_type : int64_t, support_tensor : true}
- op : affine_grid
  inputs : {input : Theta}
  outputs : {output : Output}
  int_array :
    output_shape : {data_type : int, tensor_name : OutputShape}
- op : instance_norm
  inputs : {x : X, scale : Scale, bias : Bias}
  outputs : {y : Y, saved_mean : SavedMean, saved_variance : SavedVariance}
  extra :
    outputs : [saved_mean, saved_variance]
- op : unbind
  inputs : {input : X}
  outputs : {out : Out}
- op : sgd_ (sgd)
  inputs : {param : Param, learning_rate : LearningRate, grad : Grad, master_param : MasterParam}
  outputs : {param_out : ParamOut, master_param_out : MasterParamOut}
- op : matmul (matmul_v2)
  inputs : {x : X, y : Y}
  outputs : {out : Out}
  attrs : {transpose_x : trans_x, transpose_y : trans_y}
