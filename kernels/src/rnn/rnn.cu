// Recurrent networks. A block takes one network through all of its steps.

__device__ inline float activate(int code, float sum) {
    switch (code) {
        case 1: return 1 / (1 + expf(-sum));
        case 2: return tanhf(sum);
        case 3: return sum < 0 ? 0 : sum;
        case 4: return expf(-sum * sum);
        case 5: return sum / (1 + fabsf(sum));
        default: return sum;
    }
}

__device__ inline float slope(int code, float sum, float value) {
    switch (code) {
        case 1: return value * (1 - value);
        case 2: return 1 - value * value;
        case 3: return sum > 0;
        case 4: return -2 * sum * value;
        case 5: return (1 - fabsf(value)) * (1 - fabsf(value));
        default: return 1;
    }
}

// `weights` is a neuron's first, and the next lies `stride` further.
__device__ inline float weighted(const float *weights, int stride, const float *values, int neurons,
                                 const float *inputs, int width) {
    float sum = weights[(neurons + width) * stride];
#pragma unroll 8
    for (int source = 0; source < neurons; source++) sum += weights[source * stride] * values[source];
    for (int source = 0; source < width; source++) sum += weights[(neurons + source) * stride] * inputs[source];
    return sum;
}

// Shared memory holds two states and, if they are `cached`, the weights by source.
extern "C" __global__ void rnn_simulate(const float *weights, const unsigned char *codes, const float *inputs,
                                        float *outputs, whole neurons, whole width, whole all_steps, whole steps,
                                        whole output_count, whole cached) {
    const int count = neurons, sources = neurons + width + 1;
    float *last = SHARED(float), *next = last + count, *own = next + count;
    weights += blockIdx.x * neurons * sources;
    codes += blockIdx.x * neurons;
    outputs += blockIdx.x * all_steps * output_count;
    for (int each = threadIdx.x; cached && each < count * sources; each += blockDim.x) {
        own[each % sources * count + each / sources] = weights[each];
    }
    for (whole step = 0, left = 0; step < all_steps; step++, left--) {
        if (left == 0) {
            left = steps;
            for (int neuron = threadIdx.x; neuron < count; neuron += blockDim.x) last[neuron] = 0;
        }
        __syncthreads();
        for (int neuron = threadIdx.x; neuron < count; neuron += blockDim.x) {
            const float *now = inputs + step * width;
            const float *row = weights + static_cast<whole>(neuron) * sources;
            const float sum = cached ? weighted(own + neuron, count, last, count, now, width)
                                     : weighted(row, 1, last, count, now, width);
            next[neuron] = activate(codes[neuron], sum);
            if (neuron < output_count) outputs[step * output_count + neuron] = next[neuron];
        }
        float *other = last;
        last = next;
        next = other;
    }
}

// One epoch. A thread owns some weights, and every neuron's derivative by those. For each network, `space` holds two
// sets of derivatives and the change so far. Shared memory holds two states and the slopes.
extern "C" __global__ void rnn_learn(float *weights, const unsigned char *codes, const float *inputs,
                                     const float *targets, float *space, whole neurons, whole width, whole all_steps,
                                     whole steps, whole output_count, double factor, whole online) {
    const whole sources = neurons + width + 1, all = neurons * sources;
    float *last = SHARED(float), *next = last + neurons, *slopes = next + neurons;
    float *before = space + blockIdx.x * (2 * neurons + 1) * all, *now = before + neurons * all;
    float *change = now + neurons * all;
    weights += blockIdx.x * all;
    codes += blockIdx.x * neurons;
    for (whole weight = threadIdx.x; weight < all; weight += blockDim.x) change[weight] = 0;
    for (whole step = 0; step < all_steps; step++) {
        const bool first = step % steps == 0;
        const float *given = inputs + step * width;
        for (int neuron = threadIdx.x; first && neuron < neurons; neuron += blockDim.x) last[neuron] = 0;
        __syncthreads();
        for (int neuron = threadIdx.x; neuron < neurons; neuron += blockDim.x) {
            const float sum = weighted(weights + neuron * sources, 1, last, neurons, given, width);
            next[neuron] = activate(codes[neuron], sum);
            slopes[neuron] = slope(codes[neuron], sum, next[neuron]);
        }
        __syncthreads();
        for (whole weight = threadIdx.x; weight < all; weight += blockDim.x) {
            const int to = weight / sources, from = weight % sources;
            const float source = from < neurons ? last[from] : from < sources - 1 ? given[from - neurons] : 1;
            for (int neuron = 0; neuron < neurons; neuron++) {
                float sum = neuron == to ? source : 0;
                for (int other = 0; !first && other < neurons; other++) {
                    sum += weights[neuron * sources + other] * before[other * all + weight];
                }
                now[neuron * all + weight] = sum *= slopes[neuron];
                if (neuron < output_count) {
                    const float miss = targets[step * output_count + neuron] - next[neuron];
                    change[weight] += static_cast<float>(factor) * miss * sum;
                }
            }
        }
        __syncthreads();
        for (whole weight = threadIdx.x; (online || step == all_steps - 1) && weight < all; weight += blockDim.x) {
            weights[weight] += change[weight];
            change[weight] = 0;
        }
        float *state = last, *derivatives = before;
        last = next;
        next = state;
        before = now;
        now = derivatives;
    }
}
