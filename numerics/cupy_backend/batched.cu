// R = 2(I + hG)^-1 - I for many N x N matrices of type T. Each thread keeps one column in its registers,
// and a warp works on 32 / N matrices. T, N, WARPS and STIFF are defined at compile time.
// The mild kernel does not pivot. The STIFF one pivots and polishes what the mild one left.

constexpr int GROUPS = 32 / N;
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

// Gauss-Jordan inversion into the tile. Step k clears the column of one thread, which then stands for
// column k of the inverse. Pivoting chooses that thread, so no register is ever indexed at run time.
__device__ void invert(T (&a)[N], T *tile, Column *slots, int *order, int j, bool active) {
    T scale = 0, f[N];
    int mine = STIFF ? -1 : j;
    #pragma unroll
    for (int k = 0; k < N; ++k) {
        int chosen = k;
        Column &slot = slots[STIFF ? 0 : k % 2];
        if (STIFF) {
            if (active) slots[1][j] = mine < 0 ? fmax(fabs(a[k]), T(0)) : T(-1);
            __syncwarp();
            chosen = largest(slots[1]);
            if (active && j == chosen) mine = k, order[k] = j;
        }
        if (active && j == chosen) slot.send(a);
        __syncwarp();
        slot.receive(f);
        // The pivot's own column is right already, but for a factor that is put in at the end.
        const T inverse = T(1) / f[k], ratio = j == chosen ? T(0) : a[k] * inverse;
        if (j == chosen) scale = -2 * inverse;
        #pragma unroll
        for (int i = 0; i < N; ++i) if (i != k) a[i] -= f[i] * ratio;
        a[k] = j == chosen ? T(-1) : ratio;
    }
    __syncwarp();
    #pragma unroll
    for (int i = 0; i < N; ++i) {
        const int row = STIFF ? order[i] : i;
        if (active) tile[row * STRIDE + mine] = a[i] * scale - T(row == mine);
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

// Marks in `undone`, and reports in `any`, the matrices that are not skew or are too stiff for `limit`.
extern "C" __global__ void __launch_bounds__(32 * WARPS) cayley(
    const T *__restrict__ G, T *__restrict__ R, long long count, const double *steps, double step,
    double skew_tolerance, double limit, double eps, bool *undone, int *any
) {
    __shared__ T tiles[WARPS][GROUPS * N * STRIDE];
    __shared__ Column slots[WARPS][GROUPS][2];
    __shared__ int orders[WARPS][GROUPS][STIFF ? N : 1];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, j = lane % N;
    const long long first = ((long long)blockIdx.x * WARPS + warp) * GROUPS;
    if (first >= count) return;
    const int present = count - first < GROUPS ? count - first : GROUPS;
    const bool active = lane < present * N;
    const int group = active ? lane / N : 0;
    const bool wanted = active && (!STIFF || undone[first + group]);
    const unsigned wanted_lanes = __ballot_sync(WARP, wanted);
    if (!wanted_lanes) return;

    T a[N], *all = tiles[warp], *tile = all + group * N * STRIDE;
    #pragma unroll
    for (int i = 0; i < N; ++i) a[i] = 32 * i + lane < present * N * N ? G[first * N * N + 32 * i + lane] : T(0);
    #pragma unroll
    for (int i = 0; i < N; ++i) {
        const int entry = 32 * i + lane;
        if (entry < GROUPS * N * N) all[entry / N * STRIDE + entry % N] = a[i];
    }
    __syncwarp();

    const T h = steps ? steps[first + group] : step;
    T defect = 0, peak = 0, squares = 0;
    #pragma unroll
    for (int i = 0; i < N; ++i) {
        const T below = tile[i * STRIDE + j], beside = tile[j * STRIDE + i], entry = (below - beside) / 2 * h;
        defect = fmax(defect, fabs(below + beside));
        peak = fmax(peak, fabs(below));
        squares += entry * entry;
        a[i] = i == j ? T(1) : entry;
    }
    bool good = defect <= T(skew_tolerance) * peak && squares <= T(limit);
    if (__any_sync(WARP, good && wanted)) {
        invert(a, tile, slots[warp][group], orders[warp][group], j, active);
        if (STIFF) good = polish(tile, j, active, good && wanted, T(eps));
        #pragma unroll
        for (int i = 0; i < N; ++i) {
            const int entry = 32 * i + lane;
            if (entry < present * N * N && (!STIFF || wanted_lanes >> (entry / N) & 1))
                R[first * N * N + entry] = all[entry / N * STRIDE + entry % N];
        }
    }
    const bool failed = __ballot_sync(WARP, wanted && !good) >> (group * N) & (WARP >> (32 - N));
    if (active && j == 0) undone[first + group] = failed;
    if (failed) *any = 1;
}
