// The kernels of the Krylov loops. krylov.py launches them, and defines in front of this file:
//   T      float or double, the type of the vectors
//   LANES  how many threads share a row of a sparse matrix: a power of two, at most 32
//
// A sum is left as one partial sum for each block, and whoever needs it adds those up. Unlike atomic additions,
// that gives the same bits on every run, and no iteration waits for the host.

typedef long long Size;
constexpr int WARP_SIZE = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;  // The mask of all threads of a warp.

// The sum of `value` over a block, in every thread: first within each warp, and then over the warps.
__device__ double block_sum(double value) {
    __shared__ double warp_sums[WARP_SIZE];
    for (int gap = WARP_SIZE / 2; gap; gap /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, gap);
    __syncthreads();  // An earlier call may still be reading warp_sums.
    if (threadIdx.x % WARP_SIZE == 0) warp_sums[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    value = threadIdx.x % WARP_SIZE < blockDim.x / WARP_SIZE ? warp_sums[threadIdx.x % WARP_SIZE] : 0;
    for (int gap = WARP_SIZE / 2; gap; gap /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, gap);
    return value;
}

// This thread's share of an earlier kernel's partial sums. block_sum of it is their total.
__device__ double thread_share(const double *partial_sums, Size count) {
    double value = 0;
    for (Size i = threadIdx.x; i < count; i += blockDim.x) value += partial_sums[i];
    return value;
}

// y = scale M x for each of `vectors` vectors x, with M in CSR form, and the partial sums of |y|^2.
extern "C" __global__ void csr_multiply(
    const int *__restrict__ starts, const int *__restrict__ indices, const T *__restrict__ data,
    Size rows, Size columns, Size vectors,
    const T *__restrict__ x, T *__restrict__ y, double scale, double *partial_sums
) {
    const Size rows_per_block = blockDim.x / LANES;
    const Size lane = threadIdx.x % LANES;
    double squares = 0;
    for (Size k = 0; k < vectors; ++k, x += columns, y += rows) {
        // The loop runs over the block's first row, so that all threads of a warp reach the shuffle together.
        for (Size first_row = blockIdx.x * rows_per_block; first_row < rows; first_row += gridDim.x * rows_per_block) {
            const Size row = first_row + threadIdx.x / LANES;
            T total = 0;
            if (row < rows) {
                const Size end = starts[row + 1];
                for (Size entry = starts[row] + lane; entry < end; entry += LANES) {
                    total += data[entry] * x[indices[entry]];
                }
            }
            for (int gap = LANES / 2; gap; gap /= 2) total += __shfl_xor_sync(WHOLE_WARP, total, gap);
            if (row < rows && lane == 0) {
                total *= T(scale);
                y[row] = total;
                squares += double(total) * total;
            }
        }
    }
    squares = block_sum(squares);
    if (threadIdx.x == 0) partial_sums[blockIdx.x] = squares;
}

// One iteration: m += alpha p, and `older` becomes p_next = (1 - previous) older - alpha w.
// The weight is alpha = numerator / (pp + ww), as in Backend.weight, or the numerator itself if `ww` is null.
// `out` gets alpha, then the partial sums of |p_next|^2, then those of |p_next|^2 + (1 - alpha)^2 pp.
extern "C" __global__ void recur(
    T *__restrict__ m, const T *__restrict__ p, Size p_size,
    T *__restrict__ older, const T *__restrict__ w, Size w_size,
    const double *numerator, Size numerator_count,
    const double *pp, Size pp_count,
    const double *ww, Size ww_count,
    double floor, const double *previous, double *out
) {
    // Every block works out alpha for itself, which saves a launch.
    const double numerator_share = thread_share(numerator, numerator_count);
    const double pp_share = thread_share(pp, pp_count);
    const double denominator = block_sum(pp_share + thread_share(ww, ww_count));
    double alpha = block_sum(numerator_share);
    if (ww) alpha = alpha > floor && denominator > 0 ? fmin(1.0, alpha / denominator) : 0;

    const T rounded_alpha = alpha;
    const T beta = 1 - *previous;
    const Size start = (Size)blockIdx.x * blockDim.x + threadIdx.x;
    const Size stride = (Size)gridDim.x * blockDim.x;
    double squares = 0;
    for (Size i = start; i < p_size; i += stride) m[i] += rounded_alpha * p[i];
    for (Size i = start; i < w_size; i += stride) {
        const T p_next = beta * older[i] - rounded_alpha * w[i];
        older[i] = p_next;
        squares += double(p_next) * p_next;
    }
    squares = block_sum(squares);

    // The term in pp must be counted once, so only the first block adds it.
    const double pp_term = blockIdx.x == 0 ? (1 - alpha) * (1 - alpha) * block_sum(pp_share) : 0;
    if (threadIdx.x == 0) {
        if (blockIdx.x == 0) out[0] = alpha;
        out[1 + blockIdx.x] = squares;
        out[1 + gridDim.x + blockIdx.x] = squares + pp_term;
    }
}

// The inner product of each row of `basis` with its row of w, as `chunks` partial sums with one block for each.
// If w is null, the plain sum of each row.
extern "C" __global__ void inner_products(
    const T *__restrict__ basis, const T *__restrict__ w, Size w_rows, Size n, Size chunks, T *out
) {
    const Size row = blockIdx.x / chunks;
    const Size start = blockIdx.x % chunks * blockDim.x + threadIdx.x;
    const T *basis_row = basis + row * n;
    const T *w_row = w + row % w_rows * n;
    T total = 0;
    #pragma unroll 4
    for (Size i = start; i < n; i += chunks * blockDim.x) total += w ? basis_row[i] * w_row[i] : basis_row[i];
    total = block_sum(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
