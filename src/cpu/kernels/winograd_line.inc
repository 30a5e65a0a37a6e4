/* The one-dimensional transforms of Winograd's F(m, r), which takes n = m + r - 1 inputs.
 *
 * They evaluate polynomials at n points: 0 if n is even, pairs +p and -p, and infinity, in that
 * order. With fused multiply-adds any pair costs the same, so the pairs are chosen to round little.
 * All coefficients fold to constants. An axis with n = 1 is left as it is. */

#define MOST_PAIRS 4
#define LONGEST_LINE (2 * MOST_PAIRS + 1)

INLINE int pairs_of(int n) {
    return (n - 1) / 2;
}

INLINE float pair_point(int n, int pair) {
    if (n == 6)
        return pair == 0 ? 0.625f : 1.5f;
    if (n == 9)
        return pair == 0 ? 0.25f : pair == 1 ? 0.71875f : pair == 2 ? 1.125f : 2;
    return pair == 0 ? 1 : pair == 1 ? 0.5f : 2;
}

/* a + factor * b */
INLINE vec plus(vec a, float factor, vec b) {
    return factor == 1 ? a + b : factor == -1 ? a - b : vec_fma(vec_splat(factor), b, a);
}

/* The sum of d[2i] times coefficient i of the product of (z - p^2) over all pairs but `omitted`. */
INLINE vec vanishing_sum(int n, int omitted, const vec *d) {
    float coefficients[MOST_PAIRS + 1] = {1}; /* from the highest power down */
    int64_t degree = 0;
    UNROLL
    for (int pair = 0; pair < pairs_of(n); pair++) {
        if (pair == omitted)
            continue;
        degree++;
        UNROLL
        for (int i = MOST_PAIRS; i > 0; i--)
            coefficients[i] -= pair_point(n, pair) * pair_point(n, pair) * coefficients[i - 1];
    }
    vec sum = d[2 * degree];
    UNROLL
    for (int64_t i = 1; i <= MOST_PAIRS; i++)
        if (i <= degree)
            sum = plus(sum, coefficients[i], d[2 * (degree - i)]);
    return sum;
}

/* n values to n */
INLINE void input_line(int n, const vec *d, vec *v) {
    const int zero = n % 2 == 0; /* how many points come before the pairs */
    if (zero)
        v[0] = vanishing_sum(n, -1, d);
    UNROLL
    for (int pair = 0; pair < pairs_of(n); pair++) {
        vec high = vanishing_sum(n, pair, d + zero + 1), low = vanishing_sum(n, pair, d + zero);
        v[zero + 2 * pair] = plus(high, pair_point(n, pair), low);
        v[zero + 2 * pair + 1] = plus(high, -pair_point(n, pair), low);
    }
    v[n - 1] = vanishing_sum(n, -1, d + zero);
}

/* n values to m */
INLINE void output_line(int n, int m, const vec *s, vec *y) {
    const int zero = n % 2 == 0;
    y[0] = s[0];
    y[m - 1] = s[n - 1];
    UNROLL
    for (int pair = 0; pair < pairs_of(n); pair++) {
        vec positive = s[zero + 2 * pair], negative = s[zero + 2 * pair + 1];
        vec even = positive + negative, odd = positive - negative;
        float power = 1;
        UNROLL
        for (int i = 0; i < m; i++) {
            vec term = i % 2 ? odd : even;
            bool is_first = pair == 0 && i >= zero && i < m - 1;
            y[i] = is_first ? term * vec_splat(power) : plus(y[i], power, term);
            power *= pair_point(n, pair);
        }
    }
}

/* The product of (z - p^2) over all pairs but `omitted`. */
INLINE float vanishing_product(int n, int omitted, float z) {
    float product = 1;
    UNROLL
    for (int pair = 0; pair < pairs_of(n); pair++)
        product *= pair == omitted ? 1 : z - pair_point(n, pair) * pair_point(n, pair);
    return product;
}

/* r values, an odd number, to n. Each is divided by the product of its point's distances to the
 * other points. */
INLINE void filter_line(int n, int r, const vec *g, vec *u) {
    const int zero = n % 2 == 0;
    if (zero)
        u[0] = g[0] * vec_splat(1 / vanishing_product(n, -1, 0));
    UNROLL
    for (int pair = 0; pair < pairs_of(n); pair++) {
        float point = pair_point(n, pair), square = point * point;
        float norm = 2 * (zero ? square : point) * vanishing_product(n, pair, square);
        vec even = g[r - 1], odd = g[r - 2];
        UNROLL
        for (int i = r - 3; i >= 0; i -= 2) {
            even = plus(g[i], square, even);
            if (i > 0)
                odd = plus(g[i - 1], square, odd);
        }
        u[zero + 2 * pair] = plus(even, point, odd) * vec_splat(1 / norm);
        u[zero + 2 * pair + 1] = plus(even, -point, odd) * vec_splat((zero ? 1.0f : -1.0f) / norm);
    }
    u[n - 1] = g[r - 1];
}
