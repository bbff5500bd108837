// R = 2(I + hG)^-1 - I for many small matrices. batched.py launches it, and defines in front of this file:
//   T      float or double
//   N      the size of a matrix, at most 32
//   OWN    how many columns each thread keeps in its registers
//   WARPS  how many warps a block has
//   STIFF  0 for the first pass, which does not pivot. 1 for the second, which pivots and polishes what is left.
//
// A warp works on several matrices, each with its own group of threads. Thread j of a group owns the columns
// j, j + THREADS, and so on. A matrix comes and goes through a tile of shared memory, so that global memory is read
// and written in order. Loops over registers are unrolled, since a register cannot be indexed at run time.

static_assert(!STIFF || OWN == 1, "pivoting chooses among threads");
constexpr int WARP_SIZE = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;  // The mask of all threads of a warp.
constexpr int THREADS = (N + OWN - 1) / OWN;  // For each matrix.
constexpr int GROUPS = WARP_SIZE / THREADS;   // Matrices in a warp.
constexpr int STRIDE = N | 1;                 // Of a tile's rows. Odd, so that no column sits in one memory bank.
constexpr int PACK = 16 / sizeof(T);          // Entries in 16 bytes, the most that one instruction moves.
constexpr int PACKS = (N + PACK - 1) / PACK;

// These three are explained in refimpl/backend/limits.py.
constexpr int MOST_POLISHING_STEPS = 8;
constexpr double POLISHABLE_SQUARED_DEFECT = 0.005;
constexpr int NEGLIGIBLE_DEFECT = 32;

struct alignas(16) Pack { T value[PACK]; };

// A column in shared memory, on its way from one thread to the others of its matrix.
struct Column {
    Pack packs[PACKS | 1];  // An odd count puts the columns of different matrices into different banks.

    // In both directions, % N only keeps the index in range where the unrolled code never uses it.
    __device__ void send(const T (&entries)[N]) {
        #pragma unroll
        for (int p = 0; p < PACKS; ++p) {
            Pack pack;
            #pragma unroll
            for (int q = 0; q < PACK; ++q) pack.value[q] = p * PACK + q < N ? entries[(p * PACK + q) % N] : T(0);
            packs[p] = pack;
        }
    }

    __device__ void receive(T (&entries)[N]) const {
        #pragma unroll
        for (int p = 0; p < PACKS; ++p) {
            const Pack pack = packs[p];
            #pragma unroll
            for (int q = 0; q < PACK; ++q) {
                if (p * PACK + q < N) entries[(p * PACK + q) % N] = pack.value[q];
            }
        }
    }

    __device__ T &operator[](int i) { return packs[i / PACK].value[i % PACK]; }
};

__device__ int index_of_largest(const Column &column) {
    T values[N];
    column.receive(values);
    T largest = values[0];
    int index = 0;
    #pragma unroll
    for (int i = 1; i < N; ++i) {
        if (values[i] > largest) {
            largest = values[i];
            index = i;
        }
    }
    return index;
}

// Puts R = 2 M^-1 - I into the tile, given this thread's columns of M = I + hG.
//
// This is Gauss-Jordan inversion in place. Step k clears one column, which then stands for column k of the inverse.
// Pivoting chooses the thread whose column that is, so nothing is swapped: `order` records the choices.
__device__ void invert(T (&columns)[OWN][N], T *tile, Column *mailboxes, int *order, int j, bool active) {
    T scale[OWN] = {};
    T pivot_column[N];
    int result_column = STIFF ? -1 : j;  // With pivoting, the step at which this thread is chosen.
    #pragma unroll
    for (int k = 0; k < N; ++k) {
        const int pivot_index = STIFF ? 0 : k / THREADS;  // Among the columns of the thread that owns it.
        int pivot_thread = k % THREADS;
        // Taking turns between two mailboxes saves a barrier. Pivoting needs the second for its candidates.
        Column &mailbox = mailboxes[STIFF ? 0 : k % 2];
        if (STIFF) {
            // A column that was chosen before offers -1, and fmax turns NaN into 0.
            if (active) mailboxes[1][j] = result_column < 0 ? fmax(fabs(columns[0][k]), T(0)) : T(-1);
            __syncwarp();
            pivot_thread = index_of_largest(mailboxes[1]);
            if (active && j == pivot_thread) {
                result_column = k;
                order[k] = j;
            }
        }
        if (active && j == pivot_thread) mailbox.send(columns[pivot_index]);
        __syncwarp();
        mailbox.receive(pivot_column);
        const T inverse_pivot = T(1) / pivot_column[k];
        #pragma unroll
        for (int c = 0; c < OWN; ++c) {
            // The pivot's own column is right already, but for a factor that is put in at the end with the 2 of R.
            const bool is_pivot = c == pivot_index && j == pivot_thread;
            const T ratio = is_pivot ? T(0) : columns[c][k] * inverse_pivot;
            if (is_pivot) scale[c] = -2 * inverse_pivot;
            #pragma unroll
            for (int i = 0; i < N; ++i) {
                if (i != k) columns[c][i] -= pivot_column[i] * ratio;
            }
            columns[c][k] = is_pivot ? T(-1) : ratio;
        }
    }
    __syncwarp();
    #pragma unroll
    for (int c = 0; c < OWN; ++c) {
        #pragma unroll
        for (int i = 0; i < N; ++i) {
            const int row = STIFF ? order[i] : i;
            const int column = result_column + c * THREADS;
            if (active && column < N) tile[row * STRIDE + column] = columns[c][i] * scale[c] - T(row == column);
        }
    }
    __syncwarp();
}

// Newton-Schulz steps R -= R E / 2 on the tile, each of which squares the defect E = R'R - I.
// Thread j computes column j. Returns false if that column is too far off to be polished.
__device__ bool polish(T *tile, int j, bool active, bool wanted, T eps) {
    for (int step = 0; step < MOST_POLISHING_STEPS; ++step) {
        T E_column[N];
        T squared_defect = 0;  // What |E|_F^2 would be if all columns were like this one.
        #pragma unroll
        for (int k = 0; k < N; ++k) E_column[k] = -T(k == j);
        for (int i = 0; i < N; ++i) {
            const T R_ij = tile[i * STRIDE + j];
            #pragma unroll
            for (int k = 0; k < N; ++k) E_column[k] += tile[i * STRIDE + k] * R_ij;
        }
        #pragma unroll
        for (int k = 0; k < N; ++k) squared_defect += N * E_column[k] * E_column[k];
        wanted = wanted && squared_defect < T(POLISHABLE_SQUARED_DEFECT);
        const T negligible = NEGLIGIBLE_DEFECT * NEGLIGIBLE_DEFECT * eps * eps;
        if (!__any_sync(WHOLE_WARP, wanted && squared_defect > negligible)) break;

        for (int i = 0; i < N; ++i) {
            T RE_ij = 0;
            #pragma unroll
            for (int k = 0; k < N; ++k) RE_ij += tile[i * STRIDE + k] * E_column[k];
            __syncwarp();  // Every thread has read row i before any overwrites it.
            if (active) tile[i * STRIDE + j] -= RE_ij / 2;
        }
        __syncwarp();
        // The new defect is about the old one squared, so it need not be measured.
        if (!__any_sync(WHOLE_WARP, wanted && squared_defect > eps)) break;
    }
    return wanted;
}

// If this holds for every column, the matrix is skew up to rounding. If not, the host decides.
__device__ bool nearly_skew(const T *tile, int column, T tolerance) {
    T asymmetry = 0;
    T peak = 0;
    for (int i = 0; i < N; ++i) {
        asymmetry = fmax(asymmetry, fabs(tile[i * STRIDE + column] + tile[column * STRIDE + i]));
        peak = fmax(peak, fabs(tile[i * STRIDE + column]));
    }
    return asymmetry <= tolerance * peak;
}

// Where an entry of a warp's matrices goes in its tiles, whose rows may be one longer.
__device__ int padded(unsigned entry) { return STRIDE == N ? entry : entry + entry / N; }

// The half step of a matrix is its entry of `half_steps`, or `common_half_step` if that is null.
// A matrix is marked in `undone`, and `any_undone` is set, if it is not skew or if a column of hG has a squared norm
// above `limit`. The STIFF pass works only on the matrices that are marked.
extern "C" __global__ void __launch_bounds__(WARP_SIZE * WARPS) cayley(
    const T *__restrict__ G, T *__restrict__ R, long long count, const double *half_steps, double common_half_step,
    double skew_tolerance, double limit, double eps, bool *undone, int *any_undone
) {
    __shared__ T tiles[WARPS][GROUPS * N * STRIDE];
    __shared__ Column mailboxes[WARPS][GROUPS][2];
    __shared__ int orders[WARPS][GROUPS][STIFF ? N : 1];

    // Find this thread's matrix. A thread without one shadows the first group, and writes nothing of its own.
    const int warp = threadIdx.x / WARP_SIZE;
    const int lane = threadIdx.x % WARP_SIZE;
    const int j = lane % THREADS;
    const long long first = ((long long)blockIdx.x * WARPS + warp) * GROUPS;
    if (first >= count) return;
    const int present = count - first < GROUPS ? count - first : GROUPS;
    const bool active = lane < present * THREADS;
    const int group = active ? lane / THREADS : 0;
    const bool wanted = active && (!STIFF || undone[first + group]);
    const unsigned wanted_lanes = __ballot_sync(WHOLE_WARP, wanted);
    if (!wanted_lanes) return;

    // Copy the warp's matrices into its tiles. All loads start before any is stored, so that their waits overlap.
    constexpr int LOADS = (GROUPS * N * N + WARP_SIZE - 1) / WARP_SIZE;
    T loaded[LOADS];
    T columns[OWN][N];
    T *warp_tiles = tiles[warp];
    T *tile = warp_tiles + group * N * STRIDE;
    G += first * N * N + lane;
    R += first * N * N + lane;
    #pragma unroll
    for (int i = 0; i < LOADS; ++i) loaded[i] = WARP_SIZE * i + lane < present * N * N ? G[WARP_SIZE * i] : T(0);
    #pragma unroll
    for (int i = 0; i < LOADS; ++i) {
        if (WARP_SIZE * i + lane < GROUPS * N * N) warp_tiles[padded(WARP_SIZE * i + lane)] = loaded[i];
    }
    __syncwarp();

    // Form this thread's columns of I + h(G - G')/2, and check them.
    const T h = half_steps ? half_steps[first + group] : common_half_step;
    bool good = true;
    #pragma unroll
    for (int c = 0; c < OWN; ++c) {
        const int column = min(j + c * THREADS, N - 1);  // A place past the last column repeats it.
        T asymmetry = 0;
        T squares = 0;
        #pragma unroll
        for (int i = 0; i < N; ++i) {
            const T in_column = tile[i * STRIDE + column];
            const T in_row = tile[column * STRIDE + i];
            const T entry = (in_column - in_row) * (h / 2);
            asymmetry += fabs(in_column + in_row);
            squares += entry * entry;
            columns[c][i] = i == column ? T(1) : entry;
        }
        good = good && squares <= T(limit) && (asymmetry == 0 || nearly_skew(tile, column, T(skew_tolerance)));
    }

    if (__any_sync(WHOLE_WARP, good && wanted)) {
        invert(columns, tile, mailboxes[warp][group], orders[warp][group], j, active);
        if (STIFF) good = polish(tile, j, active, good && wanted, T(eps));
        #pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int entry = WARP_SIZE * i + lane;
            // The STIFF pass must not overwrite what the first has done. It has one lane for each N entries.
            if (entry < present * N * N && (!STIFF || wanted_lanes >> (entry / N) & 1)) {
                R[WARP_SIZE * i] = warp_tiles[padded(entry)];
            }
        }
    }

    // A matrix has failed if any thread of its group has.
    constexpr unsigned ONE_GROUP = WHOLE_WARP >> (WARP_SIZE - THREADS);
    const bool failed = __ballot_sync(WHOLE_WARP, wanted && !good) >> (group * THREADS) & ONE_GROUP;
    if (active && j == 0) undone[first + group] = failed;
    if (failed) *any_undone = 1;
}
