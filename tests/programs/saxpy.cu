// What a user might upload: y = a x + y on the job's card, checked, with its verdict written to a file.
// It fails if it can see more than one card.

#include <cstdio>
#include <cstdlib>

static void check(cudaError_t status, const char *step) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s: %s\n", step, cudaGetErrorString(status));
        std::exit(1);
    }
}

__global__ void saxpy(int count, float a, const float *x, float *y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] += a * x[i];
}

int main() {
    const int count = 1 << 20;
    int cards = 0;
    cudaDeviceProp card;
    check(cudaGetDeviceCount(&cards), "counting cards");
    check(cudaGetDeviceProperties(&card, 0), "describing the card");

    float *x = nullptr, *y = nullptr;
    check(cudaMallocManaged(&x, count * sizeof(float)), "allocating x");
    check(cudaMallocManaged(&y, count * sizeof(float)), "allocating y");
    for (int i = 0; i < count; i++) {
        x[i] = static_cast<float>(i);
        y[i] = 1.0f;
    }
    saxpy<<<count / 256, 256>>>(count, 2.0f, x, y);
    check(cudaGetLastError(), "launching");
    check(cudaDeviceSynchronize(), "running");
    int wrong = 0;
    for (int i = 0; i < count; i++) wrong += y[i] != static_cast<float>(2 * i + 1);

    std::FILE *report = std::fopen("saxpy.txt", "w");
    if (report == nullptr) return 1;
    std::fprintf(report, "%s: %d visible, %d wrong\n", card.name, cards, wrong);
    return std::fclose(report) != 0 || cards != 1 || wrong != 0;
}
