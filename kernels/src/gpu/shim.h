// Lets g++ compile the kernels for the host. A block's threads are coroutines, which take turns at each barrier.
#ifndef KERNELS_SRC_GPU_SHIM_H_
#define KERNELS_SRC_GPU_SHIM_H_

#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define SHARED(type) reinterpret_cast<type *>(shared.data())

struct Index {
    unsigned x;
};

static Index threadIdx, blockIdx, blockDim, gridDim;
static std::vector<double> shared;
static std::vector<ucontext_t> threads;
static ucontext_t scheduler;
static std::function<void()> kernel;
static unsigned waiting;

static void __syncthreads() {
    waiting++;
    swapcontext(&threads[threadIdx.x], &scheduler);
}

template <class T>
static T argument(const double *word) {
    static_assert(sizeof(T) == 8, "every parameter has eight bytes");
    T value;
    std::memcpy(&value, word, 8);
    return value;
}

template <class... Parameters, std::size_t... Places>
static void prepare(void (*function)(Parameters...), const double *words, std::index_sequence<Places...>) {
    kernel = [=] { function(argument<Parameters>(words + Places)...); };
}

// Returns 1 for a wrong number of arguments, 2 if only some threads reach a barrier, and 3 if shared memory is overrun.
template <class... Parameters>
static int launch(void (*function)(Parameters...), const unsigned *shape, const double *words, unsigned count) {
    if (count != sizeof...(Parameters)) return 1;
    prepare(function, words, std::index_sequence_for<Parameters...>());
    const std::size_t stack = 32 << 10, end = (shape[2] + 7) / 8;
    static std::vector<char> stacks(1024 * stack);
    gridDim.x = shape[0];
    blockDim.x = shape[1];
    threads.resize(blockDim.x);
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        shared.assign(end + 1024, 1e300);
        for (unsigned each = 0; each < blockDim.x; each++) {
            getcontext(&threads[each]);
            threads[each].uc_stack = {&stacks[each * stack], 0, stack};
            threads[each].uc_link = &scheduler;
            makecontext(&threads[each], [] { kernel(); }, 0);
        }
        do {
            waiting = 0;
            // Every other block runs its threads backwards, so that a missing barrier shows either way.
            for (unsigned turn = 0; turn < blockDim.x; turn++) {
                threadIdx.x = blockIdx.x % 2 ? turn : blockDim.x - 1 - turn;
                swapcontext(&scheduler, &threads[threadIdx.x]);
            }
        } while (waiting == blockDim.x);
        if (waiting != 0) return 2;
        for (std::size_t place = end; place < shared.size(); place++) {
            if (shared[place] != 1e300) return 3;
        }
    }
    return 0;
}

#endif  // KERNELS_SRC_GPU_SHIM_H_
