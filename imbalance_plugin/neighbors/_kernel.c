/* The shortlist step of the neighbor search, compiled. shortlist.py says what it must do. At the
 * end is the one other loop that repays compiling: the step toward a neighbor.
 *
 * A matrix product writes every estimate to memory, and reading them back costs more than the
 * product did. Here the estimates from a panel of queries to a few candidates add up in vector
 * registers, one query to a lane. They are compared with the queries' limits right there, and
 * nearly always dropped.
 *
 * The error bound in estimates.py holds for any order of addition, fused or not. So the forms may
 * round differently, and each still shortlists every true neighbor.
 *
 * It needs the vector extensions of GCC or Clang. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define VECTORS 3 /* A panel is this many vectors of queries. */
#define MOST_LANES 16
#define MOST_ROWS 8 /* Candidates come in multiples of this. */
#define MOST_SORTED 32
#define ALIGNMENT 64

typedef struct {
    int32_t query, candidate;
    float estimate;
} Pair;

/* Each matrix has one row for each candidate or query. estimates.py lays them out. */
typedef struct {
    Py_ssize_t candidates, queries, terms, categories, k;
    const float *candidate_terms, *query_terms;
    const int32_t *candidate_codes, *query_codes;
    float mismatch;      /* What a category that differs adds. */
    double growth;       /* A true distance is at most estimate * growth + slack. */
    const double *slack;
    float *least;        /* Each query's k least estimates so far, greatest first. */
    float *limits;
    Pair *pairs;
    size_t count, capacity;
    bool out_of_memory;
} Search;

/* The queries in hand, transposed so that one term of them all is a run of vectors. */
typedef struct {
    int width;
    int32_t queries[VECTORS * MOST_LANES];
    float *limits, *terms;
    int32_t *codes;
} Panel;

static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }

static bool make_room(Search *s)
{
    Pair *pairs = realloc(s->pairs, 2 * s->capacity * sizeof(Pair));
    if (pairs) {
        s->pairs = pairs;
        s->capacity *= 2;
    }
    s->out_of_memory |= !pairs;
    return pairs;
}

/* Put a value among the k least, whose greatest comes first. */
static inline void insert(float *least, Py_ssize_t k, float value)
{
    if (k <= MOST_SORTED) { /* A few are kept sorted, which needs no branch to mispredict. */
        for (Py_ssize_t i = 0; i < k - 1; i++)
            least[i] = greater(lesser(value, least[i]), least[i + 1]);
        least[k - 1] = lesser(value, least[k - 1]);
    } else if (value < least[0]) { /* More are kept as a heap. */
        Py_ssize_t place = 0;
        for (Py_ssize_t child = 1; child < k; place = child, child = 2 * child + 1) {
            child += child + 1 < k && least[child + 1] > least[child];
            if (least[child] <= value)
                break;
            least[place] = least[child];
        }
        least[place] = value;
    }
}

/* Shortlist what is within the limit in some lanes of a block of estimates, one row a candidate.
 * Then lower each limit to the most that the query's k-th neighbor can be. */
static inline void admit(Search *s, Panel *panel, uint64_t lanes, Py_ssize_t first, int rows,
                         int width, const float *estimates)
{
    if (s->count + rows * width > s->capacity && !make_room(s))
        return;
    Pair *pair = s->pairs + s->count;
    for (; lanes; lanes &= lanes - 1) {
        int lane = __builtin_ctzll(lanes);
        int32_t query = panel->queries[lane];
        float limit = panel->limits[lane], *least = s->least + query * s->k;
        unsigned within = 0; /* Bits, since a branch for each row would often be mispredicted. */
        for (int r = 0; r < rows; r++)
            within |= (unsigned)(estimates[r * width + lane] <= limit) << r;
        for (; within; within &= within - 1) {
            int r = __builtin_ctz(within);
            float estimate = estimates[r * width + lane];
            *pair++ = (Pair){query, (int32_t)first + r, estimate};
            insert(least, s->k, estimate);
        }
        float ceiling = (float)(least[0] * s->growth + s->slack[query]);
        s->limits[query] = panel->limits[lane] = lesser(ceiling, limit);
    }
    s->count = pair - s->pairs;
}

/* Unrolled, so that sums[r][v] can live in registers. */
#define EACH_SUM(ROWS)                                                                            \
    _Pragma("GCC unroll 8") for (int r = 0; r < ROWS; r++)                                        \
    _Pragma("GCC unroll 8") for (int v = 0; v < VECTORS; v++)

/* Define the function that takes a panel past every candidate, ROWS at a time. LANE_BITS turns
 * the result of a vector comparison into one bit for each lane. */
#define DEFINE_SCAN(NAME, LANES, ROWS, LANE_BITS)                                                 \
    static void NAME(Search *s, Panel *panel)                                                     \
    {                                                                                             \
        typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));                  \
        typedef int32_t Ints __attribute__((vector_size(4 * LANES), may_alias));                  \
        const Floats *terms = (Floats *)panel->terms, *limits = (Floats *)panel->limits;          \
        const Ints *codes = (Ints *)panel->codes, mismatch = (Ints)((Floats){0} + s->mismatch);   \
        const Py_ssize_t n = s->terms, m = s->categories;                                         \
                                                                                                  \
        for (Py_ssize_t first = 0; first < s->candidates; first += ROWS) {                        \
            const float *rows = s->candidate_terms + first * n;                                   \
            const int32_t *row_codes = s->candidate_codes + first * m;                            \
            Floats sums[ROWS][VECTORS];                                                           \
            /* A query's term 0 and a candidate's term 1 are always 1. */                         \
            EACH_SUM(ROWS) sums[r][v] = terms[VECTORS + v] + rows[r * n];                         \
            for (Py_ssize_t t = 2; t < n; t++)                                                    \
                EACH_SUM(ROWS) sums[r][v] += terms[t * VECTORS + v] * rows[r * n + t];            \
            for (Py_ssize_t c = 0; c < m; c++)                                                    \
                EACH_SUM(ROWS) sums[r][v] +=                                                      \
                    (Floats)((codes[c * VECTORS + v] != row_codes[r * m + c]) & mismatch);        \
                                                                                                  \
            Ints within[VECTORS] = {{0}};                                                         \
            EACH_SUM(ROWS) within[v] |= sums[r][v] <= limits[v];                                  \
            uint64_t lanes = 0;                                                                   \
            EACH_SUM(1) lanes |= (uint64_t)LANE_BITS(within[v]) << (v * LANES);                   \
            if (!lanes)                                                                           \
                continue;                                                                         \
                                                                                                  \
            Floats stored[ROWS][VECTORS];                                                         \
            EACH_SUM(ROWS) stored[r][v] = sums[r][v];                                             \
            admit(s, panel, lanes, first, ROWS, VECTORS * LANES, (float *)stored);                \
        }                                                                                         \
    }

#define PORTABLE_BITS(x) ((x[0] & 1) | (x[1] & 2) | (x[2] & 4) | (x[3] & 8))
DEFINE_SCAN(scan_portable, 4, 4, PORTABLE_BITS)

#ifdef __x86_64__
#include <immintrin.h>
#define AVX2_BITS(x) _mm256_movemask_ps((__m256)x)
#define AVX512_BITS(x) _mm512_test_epi32_mask((__m512i)x, (__m512i)x)
__attribute__((target("avx2,fma"))) DEFINE_SCAN(scan_avx2, 8, 4, AVX2_BITS)
__attribute__((target("avx512f"))) DEFINE_SCAN(scan_avx512, 16, 8, AVX512_BITS)
#endif

typedef struct {
    void (*scan)(Search *, Panel *);
    int lanes;
} Form;

/* Return the form of this name. Its scan is NULL if this processor cannot run it. */
static Form find_form(const char *name)
{
#ifdef __x86_64__
    if (!strcmp(name, "avx512") && __builtin_cpu_supports("avx512f"))
        return (Form){scan_avx512, 16};
    if (!strcmp(name, "avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return (Form){scan_avx2, 8};
#endif
    return (Form){strcmp(name, "portable") ? NULL : scan_portable, 4};
}

/* Fill the panel with the next queries that have a limit, and return how many there were. */
static int load_panel(const Search *s, Panel *panel, Py_ssize_t *next)
{
    int size = 0;
    for (; *next < s->queries && size < panel->width; ++*next) {
        if (s->limits[*next] == -INFINITY)
            continue;
        panel->queries[size] = (int32_t)*next;
        panel->limits[size] = s->limits[*next];
        for (Py_ssize_t t = 0; t < s->terms; t++)
            panel->terms[t * panel->width + size] = s->query_terms[*next * s->terms + t];
        for (Py_ssize_t c = 0; c < s->categories; c++)
            panel->codes[c * panel->width + size] = s->query_codes[*next * s->categories + c];
        size++;
    }
    for (int lane = size; lane < panel->width; lane++)
        panel->limits[lane] = NAN; /* Nothing is within this. */
    return size;
}

static void run(Search *s, Form form)
{
    Panel panel = {.width = VECTORS * form.lanes};
    char *memory = calloc((1 + s->terms + s->categories) * panel.width * 4 + ALIGNMENT, 1);
    s->capacity = MOST_ROWS * VECTORS * MOST_LANES; /* So one doubling has room for any block. */
    s->pairs = malloc(s->capacity * sizeof(Pair));
    s->out_of_memory = !memory || !s->pairs;
    if (memory) {
        panel.limits = (float *)(memory + ALIGNMENT - (uintptr_t)memory % ALIGNMENT);
        panel.terms = panel.limits + panel.width;
        panel.codes = (int32_t *)(panel.terms + s->terms * panel.width);
    }
    for (Py_ssize_t next = 0; !s->out_of_memory && load_panel(s, &panel, &next);) {
        size_t kept = s->count;
        form.scan(s, &panel);
        /* The limits have fallen since the first of this panel's pairs were admitted. */
        for (size_t i = kept; i < s->count; i++) {
            Pair pair = s->pairs[i];
            s->pairs[kept] = pair;
            kept += pair.estimate <= s->limits[pair.query];
        }
        s->count = kept;
    }
    free(memory);
}

/* Return how many 4-byte values each of so many rows has, or -1 if they do not fill the buffer. */
static Py_ssize_t per_row(const Py_buffer *buffer, Py_ssize_t rows)
{
    return rows > 0 && buffer->len % (4 * rows) == 0 ? buffer->len / (4 * rows) : -1;
}

static PyObject *shortlist(PyObject *Py_UNUSED(module), PyObject *args)
{
    enum { TERMS, CODES, QUERY_TERMS, QUERY_CODES, SLACK, LEAST, LIMITS, BUFFERS };
    Py_buffer b[BUFFERS];
    const char *name;
    Search s = {0};
    if (!PyArg_ParseTuple(args, "sy*y*y*y*fdy*w*w*", &name, &b[TERMS], &b[CODES], &b[QUERY_TERMS],
                          &b[QUERY_CODES], &s.mismatch, &s.growth, &b[SLACK], &b[LEAST],
                          &b[LIMITS]))
        return NULL;
    s.candidate_terms = b[TERMS].buf;
    s.candidate_codes = b[CODES].buf;
    s.query_terms = b[QUERY_TERMS].buf;
    s.query_codes = b[QUERY_CODES].buf;
    s.slack = b[SLACK].buf;
    s.least = b[LEAST].buf;
    s.limits = b[LIMITS].buf;
    s.queries = per_row(&b[LIMITS], 1);
    s.terms = per_row(&b[QUERY_TERMS], s.queries);
    s.categories = per_row(&b[QUERY_CODES], s.queries);
    s.k = per_row(&b[LEAST], s.queries);
    s.candidates = per_row(&b[TERMS], s.terms);
    bool fits = s.terms >= 2 && s.categories >= 0 && s.k >= 1 && s.candidates % MOST_ROWS == 0 &&
                s.candidates <= INT32_MAX && s.queries <= INT32_MAX &&
                per_row(&b[CODES], s.candidates) == s.categories &&
                per_row(&b[SLACK], s.queries) == 2;

    PyObject *pairs = NULL;
    Form form = find_form(name);
    if (!form.scan || !fits) {
        PyErr_SetString(PyExc_ValueError, fits ? "no such form here" : "the arrays do not fit");
    } else {
        Py_BEGIN_ALLOW_THREADS
        run(&s, form);
        Py_END_ALLOW_THREADS
        pairs = s.out_of_memory ? PyErr_NoMemory()
                                : PyBytes_FromStringAndSize((char *)s.pairs, s.count * sizeof(Pair));
    }
    free(s.pairs);
    for (int i = 0; i < BUFFERS; i++)
        PyBuffer_Release(&b[i]);
    return pairs;
}

/* SMOTE's step from a row toward its neighbor, for one column. NumPy needs five passes for it. */
static PyObject *blend(PyObject *Py_UNUSED(module), PyObject *args)
{
    enum { COLUMN, SOURCES, NEIGHBORS, STEPS, MADE, BUFFERS };
    Py_buffer b[BUFFERS];
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*", &b[COLUMN], &b[SOURCES], &b[NEIGHBORS], &b[STEPS],
                          &b[MADE]))
        return NULL;
    const double *column = b[COLUMN].buf, *steps = b[STEPS].buf;
    const uint64_t *sources = b[SOURCES].buf, *neighbors = b[NEIGHBORS].buf;
    double *made = b[MADE].buf;
    size_t parents = b[COLUMN].len / 8, count = b[MADE].len / 8, i = 0;
    bool fits = true;
    for (int other = SOURCES; other < MADE; other++)
        fits &= b[other].len == b[MADE].len;

    Py_BEGIN_ALLOW_THREADS
    for (; fits && i < count && sources[i] < parents && neighbors[i] < parents; i++) {
        double origin = column[sources[i]];
        /* Volatile, so that it is never fused with the sum: the bits must be NumPy's. */
        volatile double move = (column[neighbors[i]] - origin) * steps[i];
        made[i] = move + origin;
    }
    Py_END_ALLOW_THREADS
    for (int each = 0; each < BUFFERS; each++)
        PyBuffer_Release(&b[each]);
    if (!fits || i < count)
        return PyErr_Format(PyExc_ValueError, "the arrays do not fit");
    /* Not Py_RETURN_NONE: from the headers of 3.12 on it takes no reference, which 3.11 needs. */
    return Py_NewRef(Py_None);
}

static PyObject *can_run(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    return PyArg_ParseTuple(args, "s", &name) ? PyBool_FromLong(!!find_form(name).scan) : NULL;
}

static PyMethodDef methods[] = {
    {"shortlist", shortlist, METH_VARARGS, "Return the pairs within the limits, and lower those."},
    {"blend", blend, METH_VARARGS, "Fill an array with steps from sources toward neighbors."},
    {"can_run", can_run, METH_VARARGS, "Tell whether this processor can run the named form."},
    {0},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void)
{
    return PyModuleDef_Init(&module);
}
