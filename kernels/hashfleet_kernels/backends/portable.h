// The names that let one source compile as CUDA C++, as OpenCL C 1.2, and as GNU C after cpu_kernel.h.
// IS_CUDA, IS_CPU and HAS_PTX (NVIDIA's inline assembly, in either language) are each 0 or 1.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef int i32;

#ifdef __CUDACC__

#define IS_CUDA 1
#define IS_CPU 0
#define HAS_PTX 1

typedef unsigned long long u64;
typedef long long i64;

#define DEVICE static __device__ __forceinline__
// An entry point that is always launched with groups of `size` threads.
#define KERNEL(size) extern "C" __global__ void __launch_bounds__(size)
// GLOBAL and LOCAL qualify pointers; SHARED declares a group's array, and CONSTANT a table.
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define CONSTANT __constant__ const

DEVICE u32 local_id() { return threadIdx.x; }
DEVICE u32 group_id() { return blockIdx.x; }
DEVICE u32 group_count() { return gridDim.x; }
DEVICE u32 global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE u32 global_size() { return gridDim.x * blockDim.x; }
#define group_barrier() __syncthreads()
// Returns the value from before the addition. For global and shared counters alike.
#define atomic_add_u32(counter, amount) atomicAdd(counter, amount)
#define mul_hi_u32(a, b) __umulhi(a, b)
#define mul_hi_u64(a, b) __umul64hi(a, b)

#else

// The OpenCL backend defines IS_CPU and HAS_PTX for its device.
#define IS_CUDA 0

typedef ulong u64;
typedef long i64;

#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define CONSTANT __constant

#ifdef IS_HOST_C
#define KERNEL(size) void
#define LOCAL
// A thread runs one group at a time, so the thread's memory is the group's.
#define SHARED static __thread __attribute__((aligned(16)))
// The address of a SHARED array, computed once. GCC would call `__tls_get_addr` for it inside loops.
#define held_address(array) ({ void *address_ = (array); __asm__("" : "+r"(address_)); address_; })
#else
#define KERNEL(size) __kernel __attribute__((reqd_work_group_size(size, 1, 1))) void
#define LOCAL __local
#define SHARED __local
#define held_address(array) (array)
#endif

// A CPU hashes several nonces at once, in a Vector32 of LANES_32 words or a Vector64 of LANES_64. Operators
// work lane by lane and accept a scalar on one side. GNU C converts a scalar nowhere else, and has no `?:`
// for vectors. `less_mask` sets all bits of a lane where a < b. cpu_kernel.h has GNU C's definitions.
#if IS_CPU && !defined(IS_HOST_C)
typedef uint8 Vector32;
typedef ulong8 Vector64;
#define LANES_32 8
#define LANES_64 8
#define as_vector32(value) ((Vector32)(value))
#define as_vector64(value) ((Vector64)(value))
#define load_vector32(array) vload8(0, array)
#define load_vector64(array) vload8(0, array)
#define store_vector(vector, array) vstore8(vector, 0, array)
#define less_mask(a, b) as_ulong8((a) < (b))
#define multiply_low_halves(a, b) (((a) & 0xfffffffful) * ((b) & 0xfffffffful))
#endif

#define local_id() ((u32)get_local_id(0))
#define group_id() ((u32)get_group_id(0))
#define group_count() ((u32)get_num_groups(0))
#define global_id() ((u32)get_global_id(0))
#define global_size() ((u32)get_global_size(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define atomic_add_u32(counter, amount) atomic_add(counter, amount)
#define mul_hi_u32(a, b) mul_hi((u32)(a), (u32)(b))
#define mul_hi_u64(a, b) mul_hi((u64)(a), (u64)(b))

#endif
