// Arithmetic for exact solving. The prime is so small that no sum of products leaves 64 bits.

__device__ inline whole balanced(whole value, whole prime) {
    value %= prime;
    return value > prime / 2 ? value - prime : value < -(prime / 2) ? value + prime : value;
}

extern "C" __global__ void exact_column(const whole *matrix, int *column, whole size, whole step, whole prime) {
    const whole row = thread_number();
    if (row < size) column[row] = balanced(matrix[row * size + step], prime);
}

// Brings the pivot's row to its place, and scales it. Its own column takes that of the inverse.
extern "C" __global__ void exact_pivot(whole *matrix, whole size, whole step, whole from, whole inverse, whole prime) {
    const whole column = thread_number();
    if (column >= size) return;
    const whole value = column == step ? 1 : balanced(matrix[from * size + column], prime);
    matrix[from * size + column] = matrix[step * size + column];
    matrix[step * size + column] = balanced(value * inverse, prime);
}

extern "C" __global__ void exact_eliminate(whole *matrix, const int *factors, whole size, whole step) {
    const whole place = thread_number(), row = place / size, column = place % size;
    if (row >= size || row == step) return;
    matrix[place] = (column == step ? 0 : matrix[place]) - factors[row] * matrix[step * size + column];
}

// A block for each row.
extern "C" __global__ void exact_multiply(const int *matrix, const int *vector, whole *sums, whole size) {
    whole sum = 0;
    for (whole column = threadIdx.x; column < size; column += blockDim.x) {
        sum += static_cast<whole>(matrix[blockIdx.x * size + column]) * vector[column];
    }
    sum = sum_of_block(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
