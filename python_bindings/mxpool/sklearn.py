"""scikit-learn's neighbour transformers on mx.search, for the Euclidean and cosine metrics.

`algorithm`, `leaf_size` and `n_jobs` have no effect: the search is exact, on mxpool's threads.
"""

from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from . import search
from ._checks import choice, integer
from ._errors import InvalidValueError, OutOfMemoryError, TooManyPairsError

try:
    from scipy import sparse
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise type(error)(
        f"this needs scikit-learn 1.6 or later: pip install 'mxpool[sklearn]' ({error})",
        name=error.name,
    ) from None

__all__ = ["KNeighborsTransformer", "RadiusNeighborsTransformer"]

_Array: TypeAlias = npt.NDArray[Any]
_Self = TypeVar("_Self", bound="_Neighbors")

_METRICS = ("minkowski", "euclidean", "l2", "sqeuclidean", "cosine")
_MODES = ("distance", "connectivity")
# Unit rows are rounded, yet orthogonal ones must lie within a radius of 1, and parallel ones of 0.
_COSINE_SLACK = 1e-13


def _unit_rows(X: Any) -> tuple[Any, _Array]:
    """A float64 copy with rows of length 1, and which rows have no direction and stay 0."""
    rows = X.astype(np.float64)
    if is_sparse := sparse.issparse(rows):
        lengths = np.sqrt(np.asarray(rows.multiply(rows).sum(axis=1)).ravel())
    else:
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    is_zero = (lengths == 0) | (lengths == np.inf)
    lengths[is_zero] = np.inf
    if is_sparse:
        rows.data /= np.repeat(lengths, np.diff(rows.indptr))
    else:
        rows /= lengths[:, None]
    return rows, is_zero


def _count(n_neighbors: Any) -> int:
    if (k := integer("n_neighbors", n_neighbors)) < 1:
        raise InvalidValueError(f"n_neighbors is {k}, but must be at least 1")
    return k


def _radii(radius: Any) -> _Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or not np.all(radii >= 0):
        raise InvalidValueError(f"radius is {radius!r}, but must be a number of at least 0")
    return radii.astype(np.float64)


def _by_row(values: _Array, starts: _Array) -> _Array:
    rows = np.empty(len(starts) - 1, object)
    for row in range(len(rows)):
        rows[row] = values[starts[row] : starts[row + 1]]
    return rows


class _Neighbors(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Every metric is searched as l2. The cosine distance is half that between unit rows."""

    def fit(self: _Self, X: Any, y: Any = None) -> _Self:
        """Keeps the rows of X, dense or sparse, as the samples to search. `y` is ignored."""
        self._check_reach()
        choice("mode", self.mode, _MODES)
        choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree", "brute"))
        metric = self._effective_metric()
        X = self._validated(X, reset=True)
        self.effective_metric_ = metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = self._n_features_out = X.shape[0]
        self._items, self._is_zero = self._prepared(X.copy() if sparse.issparse(X) else X)
        self._dtype = X.dtype
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _effective_metric(self) -> str:
        metric = _METRICS[choice("metric", self.metric, _METRICS)]
        params = dict(self.metric_params or {})
        if metric == "minkowski":
            if (p := params.pop("p", self.p)) != 2:
                raise InvalidValueError(f"p is {p!r}, but must be 2, the Euclidean metric")
            metric = "euclidean"
        if any(value is not None for value in params.values()):
            raise InvalidValueError(f"metric_params cannot have {', '.join(params)}")
        return metric

    def _validated(self, X: Any, reset: bool) -> Any:
        dtypes = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtypes, order="C")

    def _prepared(self, X: Any) -> tuple[Any, _Array]:
        if self.effective_metric_ == "cosine":
            return _unit_rows(X)
        return X, np.zeros(X.shape[0], bool)

    def _queries(self, X: Any) -> tuple[Any, _Array, Any]:
        """The rows to search with, which are zero under the cosine, and the distances' dtype."""
        check_is_fitted(self)
        rows, is_zero, dtype = self._items, self._is_zero, self._dtype
        if X is not None:
            X = self._validated(X, reset=False)
            dtype = np.result_type(dtype, X.dtype)
            rows, is_zero = self._prepared(X)
            is_dense = not (sparse.issparse(rows) or sparse.issparse(self._items))
            if is_dense and np.array_equal(rows, self._items):
                rows = self._items  # the same object, so that each pair is computed once
        return rows, is_zero, dtype if self.effective_metric_ == "cosine" else np.float64

    def _options(self, X: Any) -> dict[str, Any]:
        # A zero row lies at 1 from a unit row, and the bias makes that 2, as if orthogonal.
        bias = self._is_zero.astype(np.float32) if self._is_zero.any() else None
        exclude = "self" if X is None else None
        return {"metric": "l2", "dtype": "float64", "bias": bias, "exclude": exclude}

    def _distances(self, squares: _Array) -> _Array:
        """In place."""
        if self.effective_metric_ == "cosine":
            squares /= 2
            np.minimum(squares, 2, out=squares)
        elif self.effective_metric_ != "sqeuclidean":
            np.sqrt(squares, out=squares)
        return squares

    def _graph(self, values: _Array, ids: _Array, starts: _Array) -> Any:
        wants_array = get_config().get("sparse_interface") == "sparray"
        kind = sparse.csr_array if wants_array else sparse.csr_matrix
        return kind((values, ids, starts), shape=(len(starts) - 1, self.n_samples_fit_))


class KNeighborsTransformer(_Neighbors):
    """Turns X into the sparse graph of its nearest neighbours, as scikit-learn's class does.

    `metric` is "euclidean", "l2", "minkowski" with p=2, "sqeuclidean" or "cosine".
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _check_reach(self) -> None:
        _count(self.n_neighbors)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and indices of each row's neighbours, nearest first.

        Without X, those of each fitted sample among the others.
        """
        rows, is_zero, dtype = self._queries(X)
        k = _count(self.n_neighbors if n_neighbors is None else n_neighbors)
        if k > self.n_samples_fit_ - (X is None):
            raise InvalidValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}, "
                f"n_samples = {rows.shape[0]}"
            )
        squares, ids = search.topk(rows, self._items, k, **self._options(X))
        if not return_distance:
            return ids
        squares[is_zero] = 2
        return self._distances(squares).astype(dtype, copy=False), ids

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The result of `kneighbors` as a CSR matrix of ones, or of distances."""
        choice("mode", mode, _MODES)
        distances, ids = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(ids.size)
        return self._graph(values, ids.ravel(), np.arange(0, ids.size + 1, ids.shape[1]))

    def transform(self, X: Any) -> Any:
        """The graph of X. In distance mode it has one more neighbour, as a sample is its own."""
        k = _count(self.n_neighbors) + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


class RadiusNeighborsTransformer(_Neighbors):
    """Turns X into the sparse graph of its neighbours in a radius, as scikit-learn's class does.

    `metric` is "euclidean", "l2", "minkowski" with p=2, "sqeuclidean" or "cosine".
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _check_reach(self) -> None:
        _radii(self.radius)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The distances and indices of each row's neighbours, as arrays of arrays.

        Without X, those of each fitted sample among the others. The radius is a number, or one for
        each row, and a sample on the boundary counts.
        """
        if sort_results and not return_distance:
            raise InvalidValueError("return_distance must be True if sort_results is True")
        graph = self.radius_neighbors_graph(X, radius, "distance", sort_results)
        ids = _by_row(graph.indices.astype(np.intp), graph.indptr)
        return (_by_row(graph.data, graph.indptr), ids) if return_distance else ids

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """The result of `radius_neighbors` as a CSR matrix of ones, or of distances."""
        choice("mode", mode, _MODES)
        rows, is_zero, dtype = self._queries(X)
        radii = _radii(self.radius if radius is None else radius)
        if radii.shape not in ((), is_zero.shape):
            raise InvalidValueError(f"radius has shape {radii.shape}, for {len(is_zero)} rows")
        radii = np.broadcast_to(radii, is_zero.shape)
        with np.errstate(over="ignore"):
            if self.effective_metric_ == "cosine":
                limits = 2 * (radii + _COSINE_SLACK) - is_zero  # a zero query has no bias
            else:
                limits = radii if self.effective_metric_ == "sqeuclidean" else radii**2
        squares, ids, starts = self._pairs(rows, limits, X)
        if mode == "connectivity":
            squares[:] = 1
            return self._graph(squares, ids, starts)
        for zero in np.flatnonzero(is_zero):
            squares[starts[zero] : starts[zero + 1]] = 2
        distances = self._distances(squares)
        for row, most in enumerate(radii):  # a row at a time, so as to hold no second graph
            own = slice(starts[row], starts[row + 1])
            order = np.argsort(distances[own], kind="stable") if sort_results else slice(None)
            distances[own], ids[own] = np.minimum(distances[own], most)[order], ids[own][order]
        return self._graph(distances.astype(dtype, copy=False), ids, starts)

    def _pairs(self, rows: Any, limits: _Array, X: Any) -> tuple[_Array, _Array, _Array]:
        """The parts of within's result, in SciPy's narrowest indices."""
        try:
            pairs = search.within(rows, self._items, limits, **self._options(X))
        except TooManyPairsError as error:
            advice = "Transform"
            if error.threshold is not None and error.threshold > 0:
                radius = self._distances(np.array([error.threshold]))[0] * (1 - 1e-5)
                advice = f"A radius of {radius:.6g} would fit. Use that, transform"
            raise OutOfMemoryError(
                f"the samples within the radius do not fit the budget of {error.budget} bytes. "
                f"{advice} fewer rows at a time, or raise the budget",
                error.requested,
                error.budget,
                error.in_use,
            ) from None
        dtype = np.int32 if max(pairs.data.size, *pairs.shape) < 2**31 else np.int64
        return (
            pairs.data.asnumpy(),
            pairs.indices.astype(dtype).asnumpy(),
            pairs.indptr.astype(dtype).asnumpy(),
        )

    def transform(self, X: Any) -> Any:
        """The graph of X. In distance mode each row has its nearest neighbour first."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
