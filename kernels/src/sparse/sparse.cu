// The product with a packed matrix, and the work on vectors that conjugate gradients need.

// A thread has a row, so a warp has a slice and reads each slot in one piece.
template <class T>
__device__ inline void sparse_row(const whole *slices, const int *bases, const unsigned char *offsets, const T *values,
                                  const unsigned *tail, const double *tail_values, const double *x, double *y,
                                  whole row) {
    const whole *slice = slices + row / 32 * 4;
    const int lane = row % 32, width = slice[3];
    const unsigned char *own = offsets + slice[1] + lane * width;
    double sum = 0;
    for (whole slot = slice[0]; slot < slice[4]; slot++, own += 32 * width) {
        whole column = static_cast<whole>(bases[slot]) + lane;
        if (width == 1) column += *own;
        if (width == 2) column += *reinterpret_cast<const unsigned short *>(own);
        if (width == 4) column += *reinterpret_cast<const unsigned *>(own);
        sum += values[slot * 32 + lane] * x[column];
    }
    for (whole entry = slice[2]; entry < slice[6]; entry++) {
        if (tail[2 * entry] == row) sum += tail_values[entry] * x[tail[2 * entry + 1]];
    }
    y[row] = sum;
}

extern "C" __global__ void sparse_multiply(const whole *slices, const int *bases, const unsigned char *offsets,
                                           const void *values, const unsigned *tail, const double *tail_values,
                                           const double *x, double *y, whole rows, whole single) {
    const whole row = thread_number();
    if (row >= rows) return;
    if (single) {
        sparse_row(slices, bases, offsets, static_cast<const float *>(values), tail, tail_values, x, y, row);
    } else {
        sparse_row(slices, bases, offsets, static_cast<const double *>(values), tail, tail_values, x, y, row);
    }
}

// Each block gives one part of the sum.
extern "C" __global__ void vector_dot(const double *x, const double *y, double *parts, whole length) {
    double sum = 0;
    for (whole each = thread_number(); each < length; each += gridDim.x * blockDim.x) sum += x[each] * y[each];
    sum = sum_of_block(sum);
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

extern "C" __global__ void vector_combine(double a, const double *x, double b, double *y, whole length) {
    const whole each = thread_number();
    if (each < length) y[each] = a * x[each] + b * y[each];
}
