- op : reshape
  args : (Tensor x, IntArray shape)
  output : Tensor(out)
