// What all kernels share. They use no warp functions and no atomics, so their results do not depend on timing.

typedef long long whole;

#ifndef SHARED
extern __shared__ double shared_memory[];
#define SHARED(type) reinterpret_cast<type *>(shared_memory)
#endif

__device__ inline whole thread_number() { return static_cast<whole>(blockIdx.x) * blockDim.x + threadIdx.x; }

// For a block whose size is a power of two, with a value of shared memory for each thread. All of them get the sum.
template <class T>
__device__ T sum_of_block(T value) {
    T *sums = SHARED(T);
    __syncthreads();
    sums[threadIdx.x] = value;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    __syncthreads();
    return sums[0];
}
