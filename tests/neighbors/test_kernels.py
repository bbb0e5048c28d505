"""Every search, on every kernel that this machine can run, against brute force."""

import functools
import os
import re
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import imbalance_plugin as imb
from imbalance_plugin.neighbors import kernels, ranking, tiles
from imbalance_plugin.neighbors.estimates import Estimator
from imbalance_plugin.neighbors.search import farthest_distances, nearest_or_outsiders
from imbalance_plugin.neighbors.shortlist import shortlister
from imbalance_plugin.resample.interpolation import interpolated_floats
from tests.neighbors.brute_force import HARD, all_distances, check_nearer, plain_search
from tests.tables import blobs

needs_compiled = pytest.mark.skipif(
    kernels.available_kernels() == ("numpy",), reason="the compiled kernel was not built"
)


@pytest.fixture(params=kernels.available_kernels())
def kernel(request, monkeypatch):
    monkeypatch.setenv("IMBALANCE_KERNEL", request.param)
    monkeypatch.setattr(tiles, "_FEW_PAIRS", 0)
    return request.param


@pytest.fixture(params=[256, tiles.TILE_ROWS], ids=["many tiles", "one tile"])
def _tile_size(request, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_ROWS", request.param)
    monkeypatch.setattr(tiles, "_SHORTLIST_PAIRS", request.param * 4)


@st.composite
def mixed_points(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, columns = draw(st.integers(20, 700)), draw(st.integers(0, 4))
    levels = draw(st.lists(st.sampled_from([1, 2, 7, 300]), min_size=1, max_size=3))
    numbers = rng.normal(size=(rows, columns)) + draw(st.sampled_from([0, 1e9]))
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    categories = rng.integers(levels, size=(rows, len(levels)), dtype=np.int32)
    points = imb.Points(numbers, categories, rng.uniform(0.5, 2, columns))
    return points[rng.integers(draw(st.sampled_from([5, rows])), size=rows)], rng


@functools.cache
def hard_search(case):
    points = imb.Points.of(HARD[case](np.random.default_rng(0)))
    of = np.arange(0, len(points), 14)
    return points, of, plain_search(points, 300, of)


def subsets(rng, rows):
    return rng.integers(rows, size=rows // 4), rng.permutation(rows)[: rows * 2 // 3]


def check_farthest(points, k, of, among):
    expected = np.sqrt(np.sort(all_distances(points, of)[:, among])[:, -k:])
    np.testing.assert_allclose(farthest_distances(points, k, of=of, among=among), expected, 1e-14)


@pytest.mark.usefixtures("kernel", "_tile_size")
class TestAgainstBruteForce:
    @pytest.mark.parametrize("k", [1, 5, 300])
    @pytest.mark.parametrize("case", HARD)
    def test_nearest(self, case, k):
        points, of, in_order = hard_search(case)
        assert np.array_equal(imb.nearest_neighbors(points, k, of=of).rows, in_order[:, :k])

    @pytest.mark.parametrize("case", HARD)
    def test_nearer_and_farthest(self, case):
        rng = np.random.default_rng(1)
        points, of, in_order = hard_search(case)
        _, among = subsets(rng, len(points))
        # Rivals at the very edge, where rounding and ties decide.
        than = in_order[np.arange(len(of)), rng.integers(8, size=len(of))]
        check_nearer(points, 3, of, among, than)
        check_farthest(points, 3, of, among)

    @given(mixed_points())
    def test_mixed_points_and_subsets(self, drawn):
        points, rng = drawn
        of, among = subsets(rng, len(points))
        expected = plain_search(points, 4, of, among)
        assert np.array_equal(imb.nearest_neighbors(points, 4, of=of, among=among).rows, expected)
        than = np.where(rng.random(len(of)) < 0.5, expected[:, 2], (of + 1) % len(points))
        check_nearer(points, int(rng.integers(1, 4)), of, among, than)
        check_farthest(points, 2, of, among)

        members = np.sort(among[: max(4, len(points) // 10)])
        found = nearest_or_outsiders(points, 3, members=members)
        expected = plain_search(points, 3, members)
        unnamed = (found == tiles.UNNAMED).all(axis=1)
        assert np.array_equal(found[~unnamed], expected[~unnamed])
        assert not np.isin(expected[unnamed], members).any()


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("queries", [1, 11, 13, 47, 48, 49, 97])
@pytest.mark.parametrize("candidates", [1, 7, 9, 255, 256, 257])
def test_sizes_that_fill_no_block(queries, candidates):
    points = imb.Points.of(np.random.default_rng(0).normal(size=(queries + candidates, 3)))
    of, among, k = np.arange(queries), queries + np.arange(candidates), min(candidates, 7)
    found = imb.nearest_neighbors(points, k, of=of, among=among)
    assert np.array_equal(found.rows, plain_search(points, k, of, among))


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("case", HARD)
def test_each_true_distance_lies_between_its_estimate_and_its_ceiling(case, sign):
    rng = np.random.default_rng(2)
    numbers = HARD[case](rng)[:200]
    categories = rng.integers([3, 100], size=(200, 2), dtype=np.int32)
    points, rows = imb.Points(numbers, categories, np.ones(numbers.shape[1])), np.arange(200)
    estimator = Estimator(points, rows, sign, precise=False)
    probe = estimator.probe(rows)
    pairs = shortlister(estimator, probe, 200)(
        slice(0, 256), estimator.as_limit(np.full(200, np.inf))
    )
    estimates = np.full((200, 200), np.nan, probe.terms.dtype)
    estimates[pairs.candidates, pairs.queries] = pairs.estimates
    true = sign * all_distances(points)
    assert (estimates <= true).all()
    assert (true <= estimator.ceiling(estimates, probe)).all()


@given(mixed_points())
def test_a_search_of_few_pairs_needs_no_kernel(drawn):
    points, rng = drawn
    of, among = subsets(rng, 20)
    expected = plain_search(points, 4, of, among)
    assert np.array_equal(imb.nearest_neighbors(points, 4, of=of, among=among).rows, expected)
    check_nearer(points, 2, of, among, expected[np.arange(len(of)), of % 4])
    check_farthest(points, 2, of, among)


@needs_compiled
@pytest.mark.parametrize("strategy", ["smote_enn", "adasyn", "near_miss", "one_sided_selection"])
def test_a_seed_fixes_the_result_whatever_the_kernel(monkeypatch, strategy):
    table, results = blobs(900, 200, columns=6), []
    for name in kernels.available_kernels():
        monkeypatch.setenv("IMBALANCE_KERNEL", name)
        results.append(table.imbalance.resample("y", strategy, seed=0))
    assert all(result.equals(results[0]) for result in results)


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("columns", [3, 30])
def test_identical_rows_cost_enn_no_more_than_distinct_ones(monkeypatch, columns):
    rng = np.random.default_rng(0)
    numbers, labels = rng.normal(size=(4000, columns)), rng.random(4000) < 0.05
    labels[0] = True
    ranked, add = [], ranking.Ranking.add
    monkeypatch.setattr(
        ranking.Ranking, "add", lambda *job: ranked.append(len(job[1])) or add(*job)
    )
    numbers[::2] = 0
    table = pl.DataFrame(numbers).with_columns(y=labels, id=pl.int_range(4000))
    kept = table.imbalance.resample("y", "enn", k_neighbors=1, scale=False)
    assert sum(ranked) < 5 * len(table)
    assert not kept.filter(~pl.col("y"), pl.col("id") % 2 == 0).height


def test_rows_that_only_share_a_fingerprint_are_no_copies(monkeypatch):
    monkeypatch.setattr(ranking, "_fingerprints", lambda _, rows: np.zeros(len(rows), np.uint64))
    found = ranking.find_duplicates(imb.Points.of([[1], [1], [2], [2], [2], [3]]), np.arange(6))
    assert found.first.tolist() == [0, 0, 2, 2, 2, 5]
    assert found.earlier.tolist() == [0, 1, 0, 1, 2, 0]


def test_the_variable_picks_the_kernel_and_show_versions_names_it(kernel, monkeypatch, capsys):
    monkeypatch.setenv("IMBALANCE_KERNEL", f" {kernel.upper()}")
    assert Estimator(imb.Points.of([[0], [1]]), np.arange(2), 1, precise=False).kernel == kernel
    imb.show_versions()
    assert f"search kernel:    {kernel}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "available", "message"),
    [
        ("avx-2", ("avx2", "portable", "numpy"), "Did you mean 'avx2'"),
        ("avx512", ("portable", "numpy"), "processor cannot run it.*'portable', 'numpy'"),
        ("portable", ("numpy",), "was not built"),
    ],
)
def test_a_kernel_that_cannot_run_is_an_error(monkeypatch, capsys, name, available, message):
    monkeypatch.setenv("IMBALANCE_KERNEL", name)
    monkeypatch.setattr(kernels, "available_kernels", lambda: available)
    with pytest.raises(imb.ImbalanceError, match=f"IMBALANCE_KERNEL.*{message}"):
        imb.nearest_neighbors([[0], [1]], 1)
    imb.show_versions()
    assert re.search(message, capsys.readouterr().out)


@pytest.mark.usefixtures("kernel")
def test_a_blend_has_the_bits_of_plain_arithmetic():
    rng = np.random.default_rng(0)
    parents = rng.standard_cauchy((50, 3)).T  # Its columns are not contiguous.
    parents[0, 0] = np.nan
    (source, neighbor), step = rng.integers(50, size=(2, 999), dtype=np.uint32), rng.random(999)
    expected = parents[:, source] + step * (parents[:, neighbor] - parents[:, source])
    assert np.array_equal(
        interpolated_floats(list(parents), source, neighbor, step), expected, equal_nan=True
    )


@needs_compiled
@pytest.mark.parametrize(("sources", "neighbors"), [([3], [0]), ([0], [-1]), ([0], []), ([], [0])])
def test_the_compiled_blend_refuses_rows_that_are_not_there(sources, neighbors):
    from imbalance_plugin.neighbors import _kernel

    rows = (np.array(part, np.int64) for part in (sources, neighbors))
    with pytest.raises(ValueError, match="do not fit"):
        _kernel.blend(np.zeros(3), *rows, np.zeros(1), np.zeros(1))


def compiled_arguments(candidates, queries):
    terms = [np.ones((rows, 4), np.float32) for rows in (candidates, queries)]
    codes = [np.zeros((rows, 1), np.int32) for rows in (candidates, queries)]
    state = np.zeros(queries), np.zeros((queries, 2), np.float32), np.zeros(queries, np.float32)
    return ["portable", terms[0], codes[0], terms[1], codes[1], 1.0, 1.0, *state]


@needs_compiled
@pytest.mark.parametrize("place", [1, 2, 3, 4, 7, 8, 9])
@pytest.mark.parametrize("rows", [0, 3])
def test_the_compiled_code_refuses_arrays_that_do_not_fit(place, rows):
    from imbalance_plugin.neighbors._kernel import shortlist

    arguments = compiled_arguments(8, 5)
    assert shortlist(*arguments) == b""
    arguments[place] = arguments[place][:rows]
    with pytest.raises(ValueError, match="do not fit"):
        shortlist(*arguments)


@needs_compiled
def test_the_compiled_code_lets_other_threads_run():
    from imbalance_plugin.neighbors._kernel import shortlist

    # Each query's limit falls as the kernel reaches it, so a mix shows that it is under way.
    arguments = compiled_arguments(8192, 20_000)
    arguments[1][0, 0] = -10
    arguments[8] = np.full((20_000, 1), np.inf, np.float32)
    limits, states = arguments[9], set()
    worker = threading.Thread(target=shortlist, args=arguments)
    worker.start()
    while worker.is_alive():
        states.add((limits[0] < 0, limits[-1] < 0))
    assert (True, False) in states


LONG_SEARCH = """
import os, signal
import numpy as np
import imbalance_plugin as imb
from imbalance_plugin.neighbors import tiles

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
walk, walked = tiles._scan_tiles, []

def interrupting(ranking, *rest):
    walked.append(len(ranking.queries))
    if len(walked) == 3:
        os.kill(os.getpid(), signal.SIGINT)
    return walk(ranking, *rest)

tiles._scan_tiles = interrupting
try:
    imb.nearest_neighbors(np.random.default_rng(0).normal(size=(200_000, 13)), 1)
except KeyboardInterrupt:
    print(sum(walked))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_search():
    two_threads = {**os.environ, "POLARS_MAX_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", LONG_SEARCH], env=two_threads)
    assert int(printed) < 50_000
