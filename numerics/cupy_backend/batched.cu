// R = 2(I + hG)^-1 - I for many N x N matrices of type T. Each thread keeps OWN columns in its
// registers, and a warp works on several matrices. T, N, OWN, WARPS and STIFF are defined at compile time.
// The mild kernel does not pivot. The STIFF one pivots and polishes what the mild one left.

static_assert(!STIFF || OWN == 1, "pivoting chooses among threads");
constexpr int THREADS = (N + OWN - 1) / OWN, GROUPS = 32 / THREADS;
constexpr int STRIDE = N | 1;  // Odd, so that neither rows nor columns share a memory bank.
constexpr int PACK = 16 / sizeof(T), PACKS = (N + PACK - 1) / PACK;
constexpr unsigned WARP = 0xffffffffu;

struct alignas(16) Pack { T value[PACK]; };

// A column on its way to the other threads of its matrix, in 16-byte pieces.
struct Column {
    Pack packs[PACKS | 1];

    __device__ void send(const T (&a)[N]) {
        #pragma unroll
        for (int p = 0; p < PACKS; ++p) {
            Pack pack;
            #pragma unroll
            for (int q = 0; q < PACK; ++q) pack.value[q] = p * PACK + q < N ? a[(p * PACK + q) % N] : T(0);
            packs[p] = pack;
        }
    }

    __device__ void receive(T (&a)[N]) const {
        #pragma unroll
        for (int p = 0; p < PACKS; ++p) {
            const Pack pack = packs[p];
            #pragma unroll
            for (int q = 0; q < PACK; ++q) if (p * PACK + q < N) a[(p * PACK + q) % N] = pack.value[q];
        }
    }

    __device__ T &operator[](int i) { return packs[i / PACK].value[i % PACK]; }
};

__device__ int largest(const Column &column) {
    T values[N];
    column.receive(values);
    T most = values[0];
    int best = 0;
    #pragma unroll
    for (int i = 1; i < N; ++i) if (values[i] > most) most = values[i], best = i;
    return best;
}

// Gauss-Jordan inversion into the tile. Step k clears one column, which then stands for column k of the
// inverse. Pivoting chooses the thread whose column that is, so no register is indexed at run time.
__device__ void invert(T (&a)[OWN][N], T *tile, Column *slots, int *order, int j, bool active) {
    T scale[OWN] = {}, f[N];
    int mine = STIFF ? -1 : j;
    #pragma unroll
    for (int k = 0; k < N; ++k) {
        const int held = STIFF ? 0 : k / THREADS;
        int chosen = k % THREADS;
        Column &slot = slots[STIFF ? 0 : k % 2];
        if (STIFF) {
            if (active) slots[1][j] = mine < 0 ? fmax(fabs(a[0][k]), T(0)) : T(-1);
            __syncwarp();
            chosen = largest(slots[1]);
            if (active && j == chosen) mine = k, order[k] = j;
        }
        if (active && j == chosen) slot.send(a[held]);
        __syncwarp();
        slot.receive(f);
        const T inverse = T(1) / f[k];
        #pragma unroll
        for (int c = 0; c < OWN; ++c) {
            // The pivot's own column is right already, but for a factor that is put in at the end.
            const bool pivot = c == held && j == chosen;
            const T ratio = pivot ? T(0) : a[c][k] * inverse;
            if (pivot) scale[c] = -2 * inverse;
            #pragma unroll
            for (int i = 0; i < N; ++i) if (i != k) a[c][i] -= f[i] * ratio;
            a[c][k] = pivot ? T(-1) : ratio;
        }
    }
    __syncwarp();
    #pragma unroll
    for (int c = 0; c < OWN; ++c) {
        #pragma unroll
        for (int i = 0; i < N; ++i) {
            const int row = STIFF ? order[i] : i, column = mine + c * THREADS;
            if (active && column < N) tile[row * STRIDE + column] = a[c][i] * scale[c] - T(row == column);
        }
    }
    __syncwarp();
}

// Newton-Schulz steps R -= R(R'R - I)/2. Returns false if this column is too far off for them.
__device__ bool polish(T *tile, int j, bool active, bool wanted, T eps) {
    for (int round = 0; round < 8; ++round) {
        T e[N], squares = 0;
        #pragma unroll
        for (int k = 0; k < N; ++k) e[k] = -T(k == j);
        for (int i = 0; i < N; ++i) {
            const T own = tile[i * STRIDE + j];
            #pragma unroll
            for (int k = 0; k < N; ++k) e[k] += tile[i * STRIDE + k] * own;
        }
        #pragma unroll
        for (int k = 0; k < N; ++k) squares += N * e[k] * e[k];
        wanted = wanted && squares < T(0.005);
        if (!__any_sync(WARP, wanted && squares > 1024 * eps * eps)) break;
        for (int i = 0; i < N; ++i) {
            T change = 0;
            #pragma unroll
            for (int k = 0; k < N; ++k) change += tile[i * STRIDE + k] * e[k];
            __syncwarp();
            if (active) tile[i * STRIDE + j] -= change / 2;
        }
        __syncwarp();
        if (!__any_sync(WARP, wanted && squares > eps)) break;
    }
    return wanted;
}

// Enough for the whole matrix to be skew up to rounding, if it holds for every column.
__device__ bool nearly_skew(const T *tile, int column, T tolerance) {
    T defect = 0, peak = 0;
    for (int i = 0; i < N; ++i) {
        defect = fmax(defect, fabs(tile[i * STRIDE + column] + tile[column * STRIDE + i]));
        peak = fmax(peak, fabs(tile[i * STRIDE + column]));
    }
    return defect <= tolerance * peak;
}

__device__ int padded(unsigned entry) { return STRIDE == N ? entry : entry + entry / N; }

// Marks in `undone`, and reports in `any`, the matrices that are not skew or are too stiff for `limit`.
extern "C" __global__ void __launch_bounds__(32 * WARPS) cayley(
    const T *__restrict__ G, T *__restrict__ R, long long count, const double *steps, double step,
    double skew_tolerance, double limit, double eps, bool *undone, int *any
) {
    __shared__ T tiles[WARPS][GROUPS * N * STRIDE];
    __shared__ Column slots[WARPS][GROUPS][2];
    __shared__ int orders[WARPS][GROUPS][STIFF ? N : 1];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, j = lane % THREADS;
    const long long first = ((long long)blockIdx.x * WARPS + warp) * GROUPS;
    if (first >= count) return;
    const int present = count - first < GROUPS ? count - first : GROUPS;
    const bool active = lane < present * THREADS;
    const int group = active ? lane / THREADS : 0;
    const bool wanted = active && (!STIFF || undone[first + group]);
    const unsigned wanted_lanes = __ballot_sync(WARP, wanted);
    if (!wanted_lanes) return;

    constexpr int LOADS = (GROUPS * N * N + 31) / 32;
    T loaded[LOADS], a[OWN][N], *all = tiles[warp], *tile = all + group * N * STRIDE;
    G += first * N * N + lane, R += first * N * N + lane;
    #pragma unroll
    for (int i = 0; i < LOADS; ++i) loaded[i] = 32 * i + lane < present * N * N ? G[32 * i] : T(0);
    #pragma unroll
    for (int i = 0; i < LOADS; ++i) if (32 * i + lane < GROUPS * N * N) all[padded(32 * i + lane)] = loaded[i];
    __syncwarp();

    const T h = steps ? steps[first + group] : step;
    bool good = true;
    #pragma unroll
    for (int c = 0; c < OWN; ++c) {
        const int column = min(j + c * THREADS, N - 1);
        T defect = 0, squares = 0;
        #pragma unroll
        for (int i = 0; i < N; ++i) {
            const T below = tile[i * STRIDE + column], beside = tile[column * STRIDE + i];
            const T entry = (below - beside) * (h / 2);
            defect += fabs(below + beside), squares += entry * entry;
            a[c][i] = i == column ? T(1) : entry;
        }
        good = good && squares <= T(limit) && (defect == 0 || nearly_skew(tile, column, T(skew_tolerance)));
    }
    if (__any_sync(WARP, good && wanted)) {
        invert(a, tile, slots[warp][group], orders[warp][group], j, active);
        if (STIFF) good = polish(tile, j, active, good && wanted, T(eps));
        #pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int entry = 32 * i + lane;
            if (entry < present * N * N && (!STIFF || wanted_lanes >> (entry / N) & 1))
                R[32 * i] = all[padded(entry)];
        }
    }
    const bool failed = __ballot_sync(WARP, wanted && !good) >> (group * THREADS) & (WARP >> (32 - THREADS));
    if (active && j == 0) undone[first + group] = failed;
    if (failed) *any = 1;
}
