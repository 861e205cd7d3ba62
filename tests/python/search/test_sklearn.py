"""mxpool.sklearn against scikit-learn's own transformers."""

import inspect
import pickle

import numpy as np
import pytest

import mxpool as mx
from support import MiB, host_only, run_python, spare_budget

sklearn = pytest.importorskip("sklearn")

from scipy import sparse  # noqa: E402
from sklearn import base, cluster, manifold, neighbors, pipeline  # noqa: E402
from sklearn.utils import estimator_checks  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

from mxpool.sklearn import KNeighborsTransformer, RadiusNeighborsTransformer  # noqa: E402

pytestmark = host_only  # NumPy's and SciPy's arrays are searched on the host
both = pytest.mark.parametrize("kind", [KNeighborsTransformer, RadiusNeighborsTransformer])
layouts = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
RADII = {"minkowski": 2.5, "euclidean": 2.5, "l2": 2.5, "sqeuclidean": 6.0, "cosine": 0.5}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, scikit-learn's threads spend seconds waiting for each other."""
    with threadpool_limits(1):
        yield


def points(seed, count, depth=6):
    return np.random.default_rng(seed).standard_normal((count, depth))


def pair(kind, **arguments):
    """Ours and scikit-learn's."""
    if kind is RadiusNeighborsTransformer:
        arguments.setdefault("radius", RADII[arguments.get("metric", "minkowski")])
    return kind(**arguments), getattr(neighbors, kind.__name__)(**arguments)


def assert_same_graph(actual, expected, tolerance=1e-12, ordered=True):
    assert (type(actual), actual.shape) == (type(expected), expected.shape)
    assert actual.dtype == expected.dtype
    assert expected.nnz > 0
    if not ordered:
        actual, expected = actual.sorted_indices(), expected.sorted_indices()
    np.testing.assert_array_equal(actual.indptr, expected.indptr)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_allclose(actual.data, expected.data, rtol=0, atol=tolerance)


@both
@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
def test_check_estimator(kind, metric):
    results = estimator_checks.check_estimator(kind(metric=metric), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40


@both
def test_the_arguments_are_those_of_scikit_learn(kind):
    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    theirs = getattr(neighbors, kind.__name__)
    methods = {"__init__", "fit", "transform"} | {
        name for name in dir(theirs) if "neighbors" in name and not name.startswith("_")
    }
    assert len(methods) == 5
    for name in methods:
        assert arguments(getattr(kind, name)) == arguments(getattr(theirs, name))


@both
@pytest.mark.parametrize("metric", RADII)
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs(kind, metric, mode):
    X, queries = points(0, 80), points(1, 30)
    ours, theirs = pair(kind, metric=metric, mode=mode)
    ordered = mode == "distance" or kind is KNeighborsTransformer
    # scikit-learn's brute force leaves the root of a rounding error on the diagonal.
    assert_same_graph(ours.fit_transform(X), theirs.fit_transform(X), 1e-7, ordered)
    assert_same_graph(ours.transform(queries), theirs.transform(queries), ordered=ordered)
    for name in "effective_metric_", "effective_metric_params_", "n_samples_fit_", "n_features_in_":
        assert getattr(ours, name) == getattr(theirs, name)


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("fitted", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("asked", [np.asfortranarray, sparse.coo_matrix])
def test_layouts_and_dtypes(kind, metric, fitted, asked):
    X, queries = (each * (each > -0.5) for each in (points(2, 60, 8), points(3, 20, 8)))
    ours, theirs = pair(kind, metric=metric, algorithm="brute")
    for dtypes in ("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("f8", "f4"):
        a, b = fitted(X.astype(dtypes[0])), asked(queries.astype(dtypes[1]))
        tolerance = 1e-6 if dtypes == ("f4", "f4") else 1e-12
        expected = theirs.fit(a).transform(b)
        if metric == "euclidean":  # scikit-learn's are float64 too, unless both sides are sparse
            expected.data = expected.data.astype(np.float64)
        assert_same_graph(ours.fit(a).transform(b), expected, tolerance)


@both
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
def test_other_dtypes_count_as_float64(kind, dtype):
    X = np.abs(2 * points(4, 40)).round().astype(dtype)
    ours, theirs = pair(kind)
    actual, expected = ours.fit_transform(X), theirs.fit_transform(np.float64(X))
    assert actual.dtype == np.float64
    np.testing.assert_array_equal(actual.data, expected.data)  # ties may have other indices


@layouts
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_without_x_a_sample_is_not_its_own_neighbour(layout, metric):
    X = layout(points(5, 50))
    ours, theirs = (each.fit(X) for each in pair(KNeighborsTransformer, metric=metric))
    for actual, expected in zip(ours.kneighbors(), theirs.kneighbors(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12, strict=True)
    np.testing.assert_array_equal(
        ours.kneighbors(None, 49, False), theirs.kneighbors(None, 49, False)
    )
    for mode in "distance", "connectivity":
        assert_same_graph(*(each.kneighbors_graph(None, 3, mode) for each in (ours, theirs)))

    ours, theirs = (each.fit(X) for each in pair(RadiusNeighborsTransformer, metric=metric))
    found = (each.radius_neighbors(sort_results=True) for each in (ours, theirs))
    for actual, expected in zip(*found, strict=True):
        assert (actual.dtype, actual.shape) == (object, (50,))
        for a, b in zip(actual, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=0, atol=1e-12, strict=True)
    for mode in "distance", "connectivity":
        graphs = (each.radius_neighbors_graph(None, 1.7, mode) for each in (ours, theirs))
        assert_same_graph(*graphs, ordered=False)


@layouts
def test_copies_are_stored_zeros(layout):
    X = layout([[1.0, 2], [1, 2], [1, 2], [4, 6]])
    nearest = KNeighborsTransformer(n_neighbors=2).fit(X)
    assert nearest.transform(X).data.tolist() == [0] * 10 + [5, 5]
    assert nearest.kneighbors()[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    graph = RadiusNeighborsTransformer(radius=0).fit_transform(X)
    assert (graph.indices.tolist(), graph.data.tolist()) == ([0, 1, 2] * 3 + [3], [0] * 10)


@layouts
def test_radii(layout):
    fitted = RadiusNeighborsTransformer().fit(layout([[0.0, 0], [3, 4], [6, 8]]))

    def found(radius):
        return [row.tolist() for row in fitted.radius_neighbors(None, radius, False)]

    assert found(5) == [[1], [0, 2], [1]]
    assert found(np.nextafter(5, 0)) == [[], [], []]
    assert found([10, 0, 5]) == [[1, 2], [], [1]]
    assert found(np.inf) == found(1e200) == [[1, 2], [0, 2], [0, 1]]
    assert fitted.transform([[20, 20]]).nnz == 0


@layouts
def test_small_distances_are_accurate(layout):
    steps = np.arange(6) * 2.0**-20
    far = layout(np.stack([1e6 + steps, np.full(6, 1e6)], 1))
    np.testing.assert_array_equal(KNeighborsTransformer().fit_transform(far).data[:6], steps)
    fan = layout(7 * np.stack([np.cos(1 + steps), np.sin(1 + steps)], 1))
    graph = KNeighborsTransformer(metric="cosine").fit_transform(fan)
    np.testing.assert_allclose(graph.data[:6], 2 * np.sin(steps / 2) ** 2, rtol=1e-8)


@layouts
def test_zero_and_orthogonal_rows_lie_at_a_cosine_distance_of_one(layout):
    X = points(6, 40, 12) * (points(7, 40, 12) > 0.7)
    X[[3, 17]] = 0
    unit = X / np.linalg.norm(X, axis=1, keepdims=True).clip(1e-9)
    expected = 1 - unit @ unit.T
    graph = KNeighborsTransformer(metric="cosine", n_neighbors=39).fit_transform(layout(X))
    np.testing.assert_allclose(graph.toarray(), expected, rtol=0, atol=1e-14)
    assert (np.diff(graph.data.reshape(40, 40)) >= 0).all()
    for radius in 0.6, 0.999, 1, 2:
        graph = RadiusNeighborsTransformer(metric="cosine", radius=radius).fit_transform(layout(X))
        inside = expected <= radius
        assert graph.nnz == inside.sum()
        assert graph.data.max() <= radius
        np.testing.assert_allclose(graph.toarray(), expected * inside, rtol=0, atol=1e-14)


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_fitted_data_is_searched_against_itself(kind, metric, monkeypatch):
    name, same = "topk" if kind is KNeighborsTransformer else "within", []
    search = getattr(mx.search, name)

    def spy(queries, items, *arguments, **options):
        same.append(queries is items)
        return search(queries, items, *arguments, **options)

    monkeypatch.setattr(mx.search, name, spy)
    X = points(8, 2100, 32)  # enough for the search to mirror
    reach = {} if name == "topk" else {"radius": 0.5 if metric == "cosine" else 5.5}
    ours, theirs = pair(kind, metric=metric, **reach)
    assert_same_graph(ours.fit_transform(X), theirs.fit_transform(X), 1e-6)
    ours.transform(X.copy())
    ours.transform(X[:5])
    assert same == [True, True, False]


def blobs():
    labels = np.arange(90) % 3
    return points(9, 90, 3) + 3 * np.eye(3)[labels], labels


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 0.9), ("cosine", 0.02)])
def test_dbscan(metric, eps):
    X, _ = blobs()
    steps = pipeline.make_pipeline(
        RadiusNeighborsTransformer(radius=eps, metric=metric),
        cluster.DBSCAN(eps, min_samples=4, metric="precomputed"),
    )
    expected = cluster.DBSCAN(eps, min_samples=4, metric=metric).fit_predict(X)
    assert len(set(expected)) > 2
    np.testing.assert_array_equal(steps.fit_predict(X), expected)


@pytest.mark.parametrize(
    "embedding",
    [
        manifold.TSNE(
            perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0
        ),
        manifold.Isomap(n_neighbors=16, metric="precomputed", eigen_solver="dense"),
        manifold.SpectralEmbedding(
            n_neighbors=16, affinity="precomputed_nearest_neighbors", random_state=0
        ),
    ],
    ids=lambda embedding: type(embedding).__name__,
)
def test_embeddings(embedding):
    X, _ = blobs()
    actual, expected = (
        pipeline.make_pipeline(first, base.clone(embedding)).fit_transform(X)
        for first in pair(KNeighborsTransformer, n_neighbors=16)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_classifier():
    (X, y), queries = blobs(), 1 + points(10, 40, 3)
    last = neighbors.KNeighborsClassifier(weights="distance", metric="precomputed")
    steps = pipeline.make_pipeline(KNeighborsTransformer(), last).fit(X, y)
    direct = neighbors.KNeighborsClassifier(weights="distance").fit(X, y)
    np.testing.assert_allclose(steps.predict_proba(queries), direct.predict_proba(queries))


@both
def test_feature_names(kind):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(points(11, 9, 2), columns=["a", "b"])
    ours, theirs = (each.fit(frame) for each in pair(kind))
    assert ours.feature_names_in_.tolist() == ["a", "b"]
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()
    assert_same_graph(ours.transform(frame), theirs.transform(frame), 1e-7)
    with pytest.raises(ValueError, match="feature names should match"):
        ours.transform(frame[["b", "a"]])


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_data_is_copied_and_pickled(kind, metric):
    X, queries = sparse.csr_array(points(12, 30)), points(13, 10)
    ours, theirs = (each.fit(X) for each in pair(kind, metric=metric))
    np.testing.assert_array_equal(X.toarray(), points(12, 30))
    X.data[:] = 1
    assert_same_graph(
        pickle.loads(pickle.dumps(ours)).transform(queries), theirs.transform(queries)
    )


@both
def test_sparse_arrays_where_scikit_learn_is_set_to_them(kind):
    if "sparse_interface" not in sklearn.get_config():
        pytest.skip("this scikit-learn has no such setting")
    with sklearn.config_context(sparse_interface="sparray"):
        assert_same_graph(*(each.fit_transform(points(14, 20)) for each in pair(kind)))


@both
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "manhattan"}, "'manhattan', but must be one of minkowski, euclidean"),
        ({"metric": "precomputed"}, "must be one of"),
        ({"metric": np.dot}, "must be one of"),
        ({"p": 1}, "p is 1, but must be 2"),
        ({"metric_params": {"p": 3}}, "p is 3"),
        ({"metric_params": {"w": np.ones(6)}}, "metric_params cannot have w"),
        ({"mode": "weights"}, "mode is 'weights'"),
        ({"algorithm": "hnsw"}, "algorithm is 'hnsw'"),
    ],
)
def test_fit_refuses(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(**arguments).fit(points(0, 9))


def test_wrong_counts_and_radii():
    X = points(0, 5)
    nearest, around = KNeighborsTransformer().fit(X), RadiusNeighborsTransformer().fit(X)
    for call, message in [
        (lambda: nearest.transform(X), "n_neighbors <= n_samples_fit, but n_neighbors = 6"),
        (nearest.kneighbors, "n_neighbors < n_samples_fit, but n_neighbors = 5"),
        (lambda: KNeighborsTransformer(n_neighbors=0).fit(X), "at least 1"),
        (lambda: nearest.kneighbors_graph(X, mode="weights"), "mode is"),
        (lambda: RadiusNeighborsTransformer(radius=-1).fit(X), "at least 0"),
        (lambda: around.radius_neighbors(X, np.nan), "at least 0"),
        (lambda: around.radius_neighbors(X, [1, 2]), r"shape \(2,\), for 5 rows"),
        (lambda: around.radius_neighbors(X, 1, False, True), "return_distance must be True"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="must be an integer"):
        nearest.kneighbors(X, 2.5)


def test_scikit_learn_is_optional():
    printed = run_python("""
        import sys
        assert "sklearn" not in sys.modules
        sys.modules["sklearn"] = None
        try:
            import mxpool.sklearn
        except ImportError as error:
            print(error)
    """)
    assert "pip install 'mxpool[sklearn]'" in printed


@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 50), ("cosine", 1.5)])
def test_a_refusal_names_a_radius_that_fits(metric, radius):
    points = np.random.default_rng(0).standard_normal((1000, 8))
    with spare_budget(2 * MiB):
        with pytest.raises(mx.OutOfMemoryError, match="A radius of") as refusal:
            RadiusNeighborsTransformer(radius=radius, metric=metric).fit_transform(points)
        advised = float(str(refusal.value).split("A radius of ")[1].split()[0])
        graph = RadiusNeighborsTransformer(radius=advised, metric=metric).fit_transform(points)
    assert 16 * graph.nnz > MiB
