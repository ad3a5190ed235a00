// The CUDA kernels. NVRTC compiles this file as it is, so it includes nothing.
//
// Every array is a stack of planes. Threads along x take the items of a plane and threads along y take the
// planes, so that a thread pays for its 64-bit divisions once and then visits the same item in several planes.

typedef long long i64;

#define FOR_EACH(index, axis, count)                                                     \
  for (i64 index = (i64)blockIdx.axis * blockDim.axis + threadIdx.axis; index < (count); \
       index += (i64)gridDim.axis * blockDim.axis)

template <typename T>
__device__ T rank(T value) {
  return value;
}

// CuPy compiles with -ftz=true, under which all denormal floats compare equal. Their bits do not.
__device__ inline int rank(float value) {
  const int bits = __float_as_int(value);
  return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

template <typename T>
__device__ void add_to(T* sum, T value) {
  atomicAdd(sum, value);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
// atomicAdd takes doubles only from sm_60. Comparing bits, not values, ends the loop for NaN too.
__device__ inline void add_to(double* sum, double value) {
  unsigned long long* const bits = (unsigned long long*)sum;
  for (unsigned long long expected = *bits;;) {
    const double total = __longlong_as_double(expected) + value;
    const unsigned long long found = atomicCAS(bits, expected, (unsigned long long)__double_as_longlong(total));
    if (found == expected) return;
    expected = found;
  }
}
#endif

// The first maximum of each window, or its last NaN. `bounds` holds a (start, stop) for each output depth, then
// height, then width; that of the next plane lies `bounds_stride` further on. `mask` may be null.
template <typename T, typename Mask>
__global__ void max_pool(i64 planes, i64 items, const T* __restrict__ x, T* __restrict__ out,
                         Mask* __restrict__ mask, const i64* __restrict__ bounds, i64 bounds_stride, i64 lanes,
                         i64 depth, i64 height, i64 width, i64 out_depth, i64 out_height, i64 out_width,
                         i64 step_d, i64 step_h, i64 step_w) {
  FOR_EACH(item, x, items) {
    const i64 lane = item % lanes, pixel = item / lanes, row = pixel / out_width;
    const i64 d = 2 * (row / out_height);
    const i64 h = 2 * (out_depth + row % out_height);
    const i64 w = 2 * (out_depth + out_height + pixel % out_width);
    FOR_EACH(plane, y, planes) {
      const i64* own = bounds + plane * bounds_stride;
      const i64 front = own[d], back = own[d + 1], top = own[h], bottom = own[h + 1];
      const i64 left = own[w], right = own[w + 1];
      const T* source = x + plane * depth * height * width * lanes + lane;
      i64 where = (front * height + top) * width + left;
      T best = source[where * lanes];
      for (i64 z = front; z < back; z += step_d) {
        for (i64 y = top; y < bottom; y += step_h) {
          const i64 line = (z * height + y) * width;
          for (i64 position = line + left; position < line + right; position += step_w) {
            const T value = source[position * lanes];
            if (value != value || (best == best && rank(value) > rank(best))) {
              best = value;
              where = position;
            }
          }
        }
      }
      out[plane * items + item] = best;
      if (mask) mask[plane * items + item] = (Mask)where;
    }
  }
}

// Adds each value at its mask position in `out`, which starts as zeros. An integer T is unsigned, since
// atomicAdd has no signed 64-bit form.
template <typename T, typename Mask>
__global__ void scatter(i64 planes, i64 items, const Mask* __restrict__ mask, const T* __restrict__ values,
                        T* out, i64 size, i64 lanes) {
  FOR_EACH(item, x, items) {
    const i64 lane = item % lanes;
    FOR_EACH(plane, y, planes) {
      const i64 index = plane * items + item;
      add_to(out + (plane * size + mask[index]) * lanes + lane, values[index]);
    }
  }
}

// Sums (planes, size, lanes) over windows along the middle axis.
template <typename T>
__global__ void sum_windows(i64 planes, i64 items, const T* __restrict__ x, T* __restrict__ out,
                            const i64* __restrict__ bounds, i64 step, i64 size, i64 lanes) {
  FOR_EACH(item, x, items) {
    const i64 lane = item % lanes, start = bounds[2 * (item / lanes)], stop = bounds[2 * (item / lanes) + 1];
    FOR_EACH(plane, y, planes) {
      double total = 0;
      for (i64 position = start; position < stop; position += step) {
        total += x[(plane * size + position) * lanes + lane];
      }
      out[plane * items + item] = (T)total;
    }
  }
}

// Adds each value to all of its window in `out`, which starts as zeros.
template <typename T>
__global__ void spread_windows(i64 planes, i64 items, const T* __restrict__ values, T* out,
                               const i64* __restrict__ bounds, i64 step, i64 size, i64 lanes) {
  FOR_EACH(item, x, items) {
    const i64 lane = item % lanes, start = bounds[2 * (item / lanes)], stop = bounds[2 * (item / lanes) + 1];
    FOR_EACH(plane, y, planes) {
      for (i64 position = start; position < stop; position += step) {
        add_to(out + (plane * size + position) * lanes + lane, values[plane * items + item]);
      }
    }
  }
}

// Permutes five axes in each plane. The sizes are the output's, of which the first is implied, and the strides
// are those of the same axes in the input.
template <typename T>
__global__ void transpose(i64 planes, i64 items, const T* __restrict__ x, T* __restrict__ out, i64 size1,
                          i64 size2, i64 size3, i64 size4, i64 stride0, i64 stride1, i64 stride2, i64 stride3,
                          i64 stride4) {
  FOR_EACH(item, x, items) {
    const i64 above4 = item / size4, above3 = above4 / size3, above2 = above3 / size2;
    const i64 source = item % size4 * stride4 + above4 % size3 * stride3 + above3 % size2 * stride2 +
                       above2 % size1 * stride1 + above2 / size1 * stride0;
    FOR_EACH(plane, y, planes) { out[plane * items + item] = x[plane * items + source]; }
  }
}
