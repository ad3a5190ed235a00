// Enough of CUDA to run kernels.cu on the CPU, one thread after another.
#define __global__
#define __device__

struct Dim {
  unsigned x, y;
};
static Dim gridDim, blockDim, blockIdx, threadIdx;

// Only the overloads that CUDA has.
#define ATOMIC_ADD(T) \
  inline void atomicAdd(T* address, T value) { *address += value; }
ATOMIC_ADD(int)
ATOMIC_ADD(unsigned)
ATOMIC_ADD(unsigned long long)
ATOMIC_ADD(float)
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 600
ATOMIC_ADD(double)
#endif

inline unsigned long long atomicCAS(unsigned long long* address, unsigned long long old, unsigned long long value) {
  return __sync_val_compare_and_swap(address, old, value);
}
inline double __longlong_as_double(long long value) { return __builtin_bit_cast(double, value); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }

template <typename... Parameters>
const char* describe(void (*)(Parameters...)) {
  return __PRETTY_FUNCTION__;
}

template <typename... Parameters>
struct Call {
  // Braces evaluate their contents from left to right.
  Call(void (*kernel)(Parameters...), Parameters... values) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        for (threadIdx.y = 0; threadIdx.y < blockDim.y; threadIdx.y++)
          for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) kernel(values...);
  }
};

// Every parameter is a pointer or a 64-bit integer, which the caller has checked.
template <typename... Parameters>
void run(void (*kernel)(Parameters...), Dim grid, Dim block, const long long* words) {
  gridDim = grid;
  blockDim = block;
  Call<Parameters...>{kernel, (Parameters)*words++...};
}

#define EXPORT(...)                                                    \
  extern "C" const char* signature() { return describe(__VA_ARGS__); } \
  extern "C" void launch(unsigned gx, unsigned gy, unsigned bx, unsigned by, const long long* words) { \
    run(__VA_ARGS__, {gx, gy}, {bx, by}, words);                       \
  }
