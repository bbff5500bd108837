// The kernels of the Krylov loops, for vectors of type T. LANES threads share a row of a sparse matrix.
// A sum is left as one part for each block, and whoever needs it adds the parts. So it is the same on
// every run, and no iteration waits for the host.

typedef long long Size;
constexpr unsigned WARP = 0xffffffffu;

// The sum over a block, in every thread.
__device__ double block_sum(double value) {
    __shared__ double warps[32];
    for (int gap = 16; gap; gap /= 2) value += __shfl_xor_sync(WARP, value, gap);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : 0;
    for (int gap = 16; gap; gap /= 2) value += __shfl_xor_sync(WARP, value, gap);
    return value;
}

__device__ double share(const double *parts, Size count) {
    double value = 0;
    for (Size i = threadIdx.x; i < count; i += blockDim.x) value += parts[i];
    return value;
}

// y = scale M x for each of `stack` vectors, and the parts of its squared norm.
extern "C" __global__ void csr_multiply(
    const int *__restrict__ starts, const int *__restrict__ indices, const T *__restrict__ data, Size rows,
    Size columns, Size stack, const T *__restrict__ x, T *__restrict__ y, double scale, double *parts
) {
    const Size each = blockDim.x / LANES, lane = threadIdx.x % LANES;
    double squares = 0;
    for (Size k = 0; k < stack; ++k, x += columns, y += rows) {
        for (Size base = blockIdx.x * each; base < rows; base += gridDim.x * each) {
            const Size row = base + threadIdx.x / LANES;
            T total = 0;
            if (row < rows) {
                const Size end = starts[row + 1];
                for (Size entry = starts[row] + lane; entry < end; entry += LANES)
                    total += data[entry] * x[indices[entry]];
            }
            for (int gap = LANES / 2; gap; gap /= 2) total += __shfl_xor_sync(WARP, total, gap);
            if (row < rows && lane == 0) {
                y[row] = total *= T(scale);
                squares += double(total) * total;
            }
        }
    }
    squares = block_sum(squares);
    if (threadIdx.x == 0) parts[blockIdx.x] = squares;
}

// m += alpha p and older = (1 - previous) older - alpha w. Without `ww`, alpha is `top` itself.
// `out` gets alpha, the parts of |older|^2, and those of the residual's squared norm.
extern "C" __global__ void recur(
    T *__restrict__ m, const T *__restrict__ p, Size p_size, T *__restrict__ older, const T *__restrict__ w,
    Size w_size, const double *top, Size top_count, const double *pp_parts, Size pp_count, const double *ww,
    Size ww_count, double floor, const double *previous, double *out
) {
    const double top_share = share(top, top_count), pp_share = share(pp_parts, pp_count);
    const double both = block_sum(pp_share + share(ww, ww_count));
    double alpha = block_sum(top_share);
    if (ww) alpha = alpha > floor && both > 0 ? fmin(1.0, alpha / both) : 0;
    const T a = alpha, b = 1 - *previous;
    const Size start = (Size)blockIdx.x * blockDim.x + threadIdx.x, stride = (Size)gridDim.x * blockDim.x;
    double squares = 0;
    for (Size i = start; i < p_size; i += stride) m[i] += a * p[i];
    for (Size i = start; i < w_size; i += stride) {
        const T value = b * older[i] - a * w[i];
        older[i] = value;
        squares += double(value) * value;
    }
    squares = block_sum(squares);
    const double kept = blockIdx.x == 0 ? (1 - alpha) * (1 - alpha) * block_sum(pp_share) : 0;
    if (threadIdx.x == 0) {
        if (blockIdx.x == 0) out[0] = alpha;
        out[1 + blockIdx.x] = squares;
        out[1 + gridDim.x + blockIdx.x] = squares + kept;
    }
}

// `chunks` parts of the inner product of each row of `basis` with its row of w, or of its plain sum.
extern "C" __global__ void inner_products(
    const T *__restrict__ basis, const T *__restrict__ w, Size w_rows, Size n, Size chunks, T *out
) {
    const Size row = blockIdx.x / chunks, start = blockIdx.x % chunks * blockDim.x + threadIdx.x;
    const T *a = basis + row * n, *b = w + row % w_rows * n;
    T total = 0;
    #pragma unroll 4
    for (Size i = start; i < n; i += chunks * blockDim.x) total += w ? a[i] * b[i] : a[i];
    total = block_sum(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
