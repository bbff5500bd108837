/* A port of the midpoint step to C, and the few lines that run it on the test vectors:
 *
 *     cayley-midpoint vectors --out vectors.json
 *     cc -O2 -o step step.c
 *     ./step < vectors.json > outputs.json
 *     cayley-midpoint check outputs.json --vectors vectors.json
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 128 };

/* Solve (I + hG) m = x - hc by elimination with partial pivoting, and leave 2m - x in x. */
static void step(int n, const double *G, const double *c, double *x, double eta) {
    static double M[MOST][MOST + 1];
    const double h = eta / 2;
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) M[i][j] = (i == j) + h * G[i * n + j];
        M[i][n] = x[i] - h * c[i];
    }
    for (int k = 0; k < n; k++) {
        int pivot = k;
        for (int i = k; i < n; i++) if (fabs(M[i][k]) > fabs(M[pivot][k])) pivot = i;
        for (int j = k; j <= n; j++) {
            const double kept = M[k][j];
            M[k][j] = M[pivot][j], M[pivot][j] = kept;
        }
        for (int i = k + 1; i < n; i++)
            for (int j = n; j >= k; j--) M[i][j] -= M[i][k] / M[k][k] * M[k][j];
    }
    for (int i = n - 1; i >= 0; i--) {
        for (int j = i + 1; j < n; j++) M[i][n] -= M[i][j] * M[j][n];
        M[i][n] /= M[i][i];
        x[i] = 2 * M[i][n] - x[i];
    }
}

/* Each case is one line, with its inputs first. Read `count` numbers that follow `key`. */
static void numbers(char *line, const char *key, int count, double *out) {
    char *at = strstr(line, key) + strlen(key);
    for (int i = 0; i < count; i++) out[i] = strtod(at + strspn(at, " [],"), &at);
}

int main(void) {
    static char line[1 << 20];
    static double G[MOST * MOST], c[MOST], x[MOST];
    char id[32];
    const char *separator = "";
    printf("{");
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "{\"id\": \"%31[^\"]", id) != 1) continue;
        double size, eta;
        numbers(line, "\"n\":", 1, &size);
        const int n = (int)size;
        numbers(line, "\"G\":", n * n, G);
        numbers(line, "\"c\":", n, c);
        numbers(line, "\"x\":", n, x);
        numbers(line, "\"eta\":", 1, &eta);
        step(n, G, c, x, eta);
        printf("%s\n\"%s\": [", separator, id);
        for (int i = 0; i < n; i++) printf(isfinite(x[i]) ? "%s%.17g" : "%snull", i ? ", " : "", x[i]);
        printf("]");
        separator = ",";
    }
    printf("\n}\n");
    return 0;
}
