"""Implementations of the step, right and wrong, for the checker to judge. None uses the library's solvers."""

import numpy as np
import scipy.linalg as sl
import scipy.sparse.linalg as spla

from refimpl.testing.precision import PRECISIONS, round_to_bits


def eye(G):
    return np.eye(G.shape[-1], dtype=G.dtype)


def textbook(G, c, x, eta):
    M = eye(G) + eta / 2 * G
    # LAPACK is called directly, since NumPy would compute in float64 and SciPy's checks cost more than the solve.
    gesv = sl.lapack.sgesv if M.dtype == np.float32 else sl.lapack.dgesv
    return gesv(M, x - eta / 2 * (G @ x) - eta * c)[2]


def by_increment(G, c, x, eta):
    return x - eta * sl.solve(eye(G) + eta / 2 * G, G @ x + c)


def by_inverse(G, c, x, eta):
    K = sl.inv(eye(G) + eta / 2 * G)
    return (2 * K - eye(G)) @ x - eta * (K @ c)


def by_product_with_the_inverse(G, c, x, eta):
    return np.linalg.inv(eye(G) + eta / 2 * G) @ ((eye(G) - eta / 2 * G) @ x - eta * c)


def by_qr(G, c, x, eta):
    Q, R = sl.qr(eye(G) + eta / 2 * G)
    return (2 * sl.solve_triangular(R, Q.T @ (x - eta / 2 * c)) - x).tolist()


def by_eigenvalues(G, c, x, eta):
    mu, V = sl.eigh(1j * G)
    return (2 * V @ ((V.conj().T @ (x - eta / 2 * c)) / (1 - 0.5j * eta * mu))).real - x


def by_schur(G, c, x, eta):
    T, Q = sl.schur(G)
    return 2 * Q @ sl.solve(eye(G) + eta / 2 * T, Q.T @ (x - eta / 2 * c)) - x


def by_svd(G, c, x, eta):
    U, sigma, Vt = sl.svd(eye(G) + eta / 2 * G)
    return 2 * Vt.T @ (U.T @ (x - eta / 2 * c) / sigma) - x


RIGHT = [textbook, by_increment, by_inverse, by_qr, by_eigenvalues, by_schur, by_svd]


def fixed_point(iterations, tolerance=0):
    def step(G, c, x, eta):
        y = x
        for _ in range(iterations):
            before = y
            y = x - eta * (G @ (x + y) / 2 + c)
            # An iteration that has overflowed stops too.
            if not np.linalg.norm(y - before) > tolerance * np.linalg.norm(y):
                break
        return y

    return step


def krylov(rtol, most=100):
    def step(G, c, x, eta):
        return 2 * spla.gmres(eye(G) + eta / 2 * G, x - eta / 2 * c, rtol=rtol, restart=most, maxiter=1)[0] - x

    return step


def neumann(G, c, x, eta):
    Q, power = -eta / 2 * G, np.linalg.matrix_power
    return (eye(G) + 2 * Q + 2 * power(Q, 2) + 2 * power(Q, 3) + power(Q, 4)) @ x - eta * c


def normal_equations(G, c, x, eta):
    hG = eta / 2 * G
    return 2 * np.linalg.lstsq(eye(G) - hG @ hG, (eye(G) - hG) @ (x - eta / 2 * c), rcond=0)[0] - x


def rounded_inside(G, c, x, eta):
    lower = np.float32 if x.dtype == float else np.float16
    return textbook(G.astype(lower).astype(G.dtype), c, x, eta)


def in_place(G, c, x, eta):
    x[:] = textbook(G, c, x, eta)
    return x


def scales_its_matrix(G, c, x, eta):
    G *= eta / 2
    return 2 * sl.solve(eye(G) + G, x - eta / 2 * c) - x


def raises(G, c, x, eta):
    raise RuntimeError("no device")


def noisy(size):
    return lambda *case: (
        textbook(*case) * (1 + size * np.random.default_rng(len(case[0])).standard_normal(case[2].shape))
    )


WRONG = {
    "transposed": (lambda G, c, x, eta: textbook(G.T, c, x, eta), "reversed_sign"),
    "ascends": (lambda G, c, x, eta: textbook(G, c, x, -eta), "reversed_sign"),
    "no half": (lambda G, c, x, eta: textbook(G, c, x, 2 * eta), "doubled_step"),
    "quarter": (lambda G, c, x, eta: textbook(G, c, x, eta / 2), "halved_step"),
    "both": (lambda G, c, x, eta: textbook(G, c, x, -2 * eta), "reversed_sign doubled_step"),
    "explicit": (lambda G, c, x, eta: x - eta * (G @ x + c), "explicit_euler"),
    "implicit": (lambda G, c, x, eta: sl.solve(eye(G) + eta * G, x - eta * c), "implicit_euler"),
    "midpoint": (lambda G, c, x, eta: (x + textbook(G, c, x, eta)) / 2, "midpoint"),
    "exponential": (lambda G, c, x, eta: sl.expm(-eta * G) @ x - eta * c, "exponential"),
    "extragradient": (lambda G, c, x, eta: x - eta * (G @ (x - eta * (G @ x + c)) + c), "extragradient"),
    "neumann": (neumann, "truncated_series"),
    "neumann backwards": (lambda G, c, x, eta: neumann(-G, c, x, eta), "truncated_series reversed_sign"),
    "two iterations": (fixed_point(2), "truncated_series"),
    "gain": (lambda *case: 0.9375 * textbook(*case), "gain"),
    "increment": (lambda G, c, x, eta: textbook(G, c, x, eta) - x, "increment"),
    "no c": (lambda G, c, x, eta: textbook(G, 0 * c, x, eta), "c_dropped"),
    "minus c": (lambda G, c, x, eta: textbook(G, -c, x, eta), "c_misplaced"),
    "half c": (lambda G, c, x, eta: textbook(G, c / 2, x, eta), "c_misplaced"),
    "c outside": (lambda G, c, x, eta: textbook(G, 0 * c, x, eta) - eta * c, "c_misplaced"),
    "c reversed": (lambda G, c, x, eta: textbook(G, c[::-1], x, eta), "c_misplaced"),
    "in place": (in_place, "mutated_input"),
    "scales G": (scales_its_matrix, "mutated_input"),
    "raises": (raises, "raised"),
    "nan": (lambda G, c, x, eta: x * np.nan, "not_finite"),
    "column": (lambda *case: textbook(*case)[:, None], "shape"),
    "nothing": (lambda *case: None, "type"),
    "shuffled": (lambda *case: textbook(*case)[::-1], "unknown"),
    "odd sizes": (lambda G, c, x, eta: x if len(x) % 2 else textbook(G, c, x, eta), "unknown"),
}
# These differ from the right step by less than a 16-bit format can show.
SUBTLE = {
    "many iterations": (fixed_point(200), "unconverged"),
    "thirty iterations": (fixed_point(30, 1e-6), "unconverged"),
    "loose gmres": (krylov(1e-3), "unconverged"),
    "short gmres": (krylov(1e-15, 5), "unconverged"),
    "rounded G": (rounded_inside, "lower_precision"),
    "rounded result": (lambda *case: textbook(*case).astype("f" if case[2].dtype == float else "e"), "lower_precision"),
    "clipped": (lambda G, c, x, eta: textbook(G, c, x, min(eta, 10)), "unknown"),
    "large sizes": (lambda G, c, x, eta: textbook(G, c, x, eta) * (np.arange(len(x)) < 64), "unknown"),
}
FLOAT64_ONLY = {
    "single": (lambda G, c, x, eta: textbook(*(a.astype("f") for a in (G, c, x)), eta), "lower_precision"),
    "gmres at 1e-7": (krylov(1e-7), "unconverged"),
    "gmres at 1e-10": (krylov(1e-10), "unconverged"),
    "tiny gain": (lambda *case: (1 + 1e-9) * textbook(*case), "gain"),
    "tiny step error": (lambda G, c, x, eta: textbook(G, c, x, eta * (1 + 1e-9)), "step_size"),
    "tiny noise": (noisy(1e-9), "unknown"),
    "normal equations": (normal_equations, "unstable"),
}


def two_player(step):
    def bilinear(A, a, b, u, v, eta):
        p, q = A.shape
        G = np.block([[np.zeros((p, p), A.dtype), A], [-A.T, np.zeros((q, q), A.dtype)]])
        x = np.asarray(step(G, np.concatenate([a, -b]), np.concatenate([u, v]), eta))
        return x[:p], x[p:]

    return bilinear


def transform(step):
    return lambda G, eta: np.column_stack([step(G, 0 * x, x, eta) for x in eye(G)])


def eliminating_in(precision):
    """Gauss-Jordan with every operation rounded to a 16-bit format."""
    r = precision.store

    def step(G, c, x, eta):
        M = np.column_stack([r(eye(G) + r(eta / 2 * G)), r(x - r(eta / 2 * c))])
        for k in range(len(G)):
            row = r(M[k] / M[k, k])
            M = r(M - r(np.outer(M[:, k], row)))
            M[k] = row
        return r(2 * M[:, -1] - x)

    return step


def broyden(tolerance):
    """Solves for the slope k = −F(x + hk), and stops on an absolute tolerance, as ODE libraries do."""

    def step(G, c, x, eta):
        def residual(k):
            return k + G @ (x + eta / 2 * k) + c

        k = -(G @ x + c)
        r = residual(k)
        J = eye(G)
        for _ in range(100):
            if np.linalg.norm(r) < tolerance:
                break
            try:
                s = -np.linalg.solve(J, r)
            except np.linalg.LinAlgError:
                break
            k = k + s
            r = residual(k)
            J = J + np.outer(r, s) / (s @ s)
        return x + eta * k

    return step


def gmres_to(atol, weight=0.5):
    """The midpoint step, or implicit Euler for a weight of 1, solved to an absolute tolerance."""

    def step(G, c, x, eta):
        M = eye(G) + weight * eta * G
        return x + spla.gmres(M, -eta * (G @ x + c), rtol=0, atol=atol, restart=len(G), maxiter=2)[0]

    return step


def in_precision(fn, dtype):
    """As accelerators work in a 16-bit format: float32 inside, and the results rounded."""
    if not dtype.endswith("16"):
        return fn
    store = PRECISIONS[dtype].store

    def rounded(*arguments):
        results = fn(*(a.astype(np.promote_types(a.dtype, "f")) if np.ndim(a) else a for a in arguments))
        return tuple(map(store, results)) if isinstance(results, tuple) else store(results)

    return rounded


def tf32(values):
    return round_to_bits(values, 11).astype(np.float32)


# The maps below also take batches.


def cayley(G, eta):
    return np.linalg.solve(eye(G) + eta / 2 * G, eye(G) - eta / 2 * G)


def series(G, eta):
    """PEFT's default: I + 2Q + 2Q² + 2Q³ + Q⁴."""
    Q = -eta / 2 * G
    square = Q @ Q
    return eye(G) + 2 * Q + 2 * square + 2 * square @ Q + square @ square


def stiefel(U, V, Z=lambda U, V: U - U.mT + V.mT @ V, lower=-2):
    K = np.linalg.inv(eye(U) + Z(U, V))
    return np.concatenate([K @ (eye(U) - Z(U, V)), lower * V @ K], axis=-2)


def bilinear_rule(A, B, dt):
    """As the state-space models write it, with an explicit inverse."""
    K = np.linalg.inv(eye(A) - dt / 2 * A)
    return K @ (eye(A) + dt / 2 * A), dt * K @ B


def cayley_gradients(G, eta, cotangent):
    K = np.linalg.inv(eye(G) + eta / 2 * G)
    pulled = -K.mT @ cotangent @ K.mT
    return eta * pulled, (pulled * G).sum(axis=(-2, -1))
