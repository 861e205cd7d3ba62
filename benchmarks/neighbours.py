"""Every metric, thresholds, sparse tables and saved indexes, beside faiss, scikit-learn and
sparse_dot_topn."""

import functools
import itertools
import json
import pathlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import mxpool as mx
from measure import Row, Work, race, speedup
from scoring import ITEMS
from search import CPU, Floats, gaussian, words

METRICS = ("dot", "cosine", "l2")
KINDS = ("Gaussian", "clustered", "tied", "words")
Peer = Callable[[Floats, int], Any]


def least_seconds(work: Work) -> float:
    """A cell takes from 0.1 ms to seconds, so it runs for a time, not for a number of rounds."""
    time.sleep(0.1)  # for the last one's threads to stop spinning
    times: list[float] = []
    while sum(times) < (0.1 if len(times) > 1 else 0.5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def table_of(kind: str, depth: int) -> Floats:
    if kind == "words":
        return words(depth)[1]
    rng, count = np.random.default_rng(0), 200_000 if depth < 768 else 50_000
    items = rng.standard_normal((count, depth), np.float32)
    if kind == "clustered":
        centres = rng.standard_normal((20, depth), np.float32)
        items /= 50
        items += centres[rng.integers(len(centres), size=count)]
    if kind == "tied":
        items[rng.random(count) < 0.3] = 0
    return items


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    return scaled


def flat_index(items: Floats, metric: str) -> Any:
    import faiss

    faiss.omp_set_num_threads(mx.storage.num_threads())
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(items.shape[1])
    index.add(unit(items) if metric == "cosine" else items)
    return index


def peers_for(items: Floats, metric: str) -> dict[str, Peer]:
    """Their tables are built, and for the cosine scaled, before the clock starts."""
    import faiss
    from sklearn.neighbors import NearestNeighbors

    index = flat_index(items, metric)

    def with_faiss(fewest_for_blas: int, queries: Floats, k: int) -> Any:
        faiss.cvar.distance_compute_blas_threshold = fewest_for_blas
        return index.search(queries, k)

    peers: dict[str, Peer] = {
        "faiss, BLAS": functools.partial(with_faiss, 1),
        "faiss, loops": functools.partial(with_faiss, 2**30),
    }
    if metric != "dot":  # its Euclidean search of unit vectors is quicker than its cosine
        fitted = NearestNeighbors(algorithm="brute").fit(items if metric == "l2" else unit(items))
        peers["scikit-learn"] = fitted.kneighbors
    return peers


def cells_of(kind: str, depth: int, metric: str) -> Iterator[tuple[Row, float]]:
    items = table_of(kind, depth)
    queries = items[np.random.default_rng(1).integers(len(items), size=1000)]
    own_queries = unit(queries) if metric == "cosine" else queries
    index, rivals = mx.search.Index(items, metric=metric), peers_for(items, metric)
    for k in (1, 10, 1000):
        peers = dict(rivals)
        for rows in (1, 8, 100, 1000):
            ours = {
                "topk": functools.partial(mx.search.topk, queries[:rows], items, k, metric=metric),
                "Index": functools.partial(index.topk, queries[:rows], k),
            }
            scan, indexed = map(least_seconds, ours.values())
            times = {
                name: least_seconds(functools.partial(peer, own_queries[:rows], k))
                for name, peer in peers.items()
            }
            peer, seconds = min(times.items(), key=lambda entry: entry[1])
            if rows == 100:  # one that is far behind by now does not catch up
                peers = {name: peers[name] for name in peers if times[name] < 1.5 * seconds}
            ratio = seconds / min(scan, indexed)
            note = f"{seconds / scan:.2f}x {peer}; Index {seconds / indexed:.2f}x"
            work = f"{kind}, {depth}, {metric}, {rows} x top-{k}"
            yield Row(work, "mxpool", scan, "s", note, "1x", ratio >= 1), ratio


def run_grid(ctx: mx.Context) -> Iterator[Row]:
    ratios = []
    for kind, depth, metric in itertools.product(KINDS, (2, 64, 768), METRICS):
        for row, ratio in cells_of(kind, depth, metric):
            ratios.append(ratio)
            yield row
    median, behind = statistics.median(ratios), sum(ratio < 1 for ratio in ratios)
    yield Row("the grid", "median ratio", median, "x", "", "5x", median >= 5)
    yield Row("the grid", "cells behind", behind, "", f"of {len(ratios)}", "none", behind == 0)


def metrics_beside_dot() -> Iterator[Row]:
    for name, (queries, items) in (("Gaussian, 64", gaussian(ITEMS, 64)), ("words", words(768))):
        entrants = {
            metric: functools.partial(mx.search.topk, queries, items, 10, metric=metric)
            for metric in METRICS
        }
        times = race(entrants, CPU, rounds=3)
        for metric in METRICS[1:]:
            ratio = times[metric] / times["dot"]
            note = f"{ratio:.2f}x the dot product's time"
            yield Row(f"{name}, {metric}", "mxpool", times[metric], "s", note, "1.3x", ratio <= 1.3)


def few_queries() -> Iterator[Row]:
    queries, items = gaussian(ITEMS, 64)
    index, some = mx.search.Index(items), queries[:8]
    entrants: dict[str, Work] = {
        name: functools.partial(peer, some, 10) for name, peer in peers_for(items, "dot").items()
    }
    entrants["topk"] = functools.partial(mx.search.topk, some, items, 10)
    entrants["Index"] = functools.partial(index.topk, some, 10)
    times = race(entrants, CPU, rounds=5)
    peer = min(seconds for name, seconds in times.items() if name.startswith("faiss"))
    for name in ("topk", "Index"):
        yield speedup(f"Gaussian, 64, 8 queries, {name}", times[name], peer, 2.5)


def among_words() -> Iterator[Row]:
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 1
    items = words(768)[1]
    index, units = flat_index(items, "cosine"), unit(items)
    found: dict[str, Any] = {}
    options: dict[str, Any] = {"metric": "cosine", "exclude": "self"}
    entrants: dict[str, Work] = {
        "graph": lambda: found.update(ids=mx.search.topk(items, items, 10, **options)[1]),
        "pairs": lambda: found.update(pairs=mx.search.within(items, items, 0.9, **options)),
        "search": lambda: found.update(their_ids=index.search(units, 11)[1]),
        "range": lambda: found.update(their_pairs=index.range_search(units, 0.9)[2]),
    }
    times = race(entrants, CPU, rounds=1, warm_up=False)
    count, their_count = found["pairs"].data.size, len(found["their_pairs"]) - len(items)
    if np.mean(found["ids"] == found["their_ids"][:, 1:]) < 0.99 or abs(count - their_count) > 20:
        raise AssertionError("faiss finds other neighbours")
    yield speedup("words, graph of 10 neighbours", times["graph"], times["search"], 8)
    yield speedup(f"words, {count} pairs above 0.9", times["pairs"], times["range"], 8)


def company_names(count: int) -> list[str]:
    """Two of GPT-2's capitalised words, and a common ending."""
    from huggingface_hub import hf_hub_download

    path = pathlib.Path(hf_hub_download("openai-community/gpt2", "vocab.json"))
    tokens = [token[1:] for token in json.loads(path.read_text("utf-8")) if token[0] == "\u0120"]
    nouns = [token for token in tokens if token.isalpha() and token.istitle() and len(token) > 3]
    rng, endings = np.random.default_rng(0), ["Inc", "Ltd", "LLC", "Group", "Holdings", ""]
    parts = *rng.choice(nouns, (2, count)), rng.choice(endings, count)
    return [" ".join(name) for name in zip(*parts, strict=True)]


def among_names() -> Iterator[Row]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(3, 3), dtype=np.float32)
    names = vectorizer.fit_transform(company_names(100_000)).sorted_indices()
    by_column, threads = names.T.tocsr(), mx.storage.num_threads()
    found: dict[str, Any] = {}
    entrants: dict[str, Work] = {
        "ours": lambda: found.update(ours=mx.search.topk(names, names, 10)[0]),
        "peer": lambda: found.update(peer=sp_matmul_topn(names, by_column, 10, n_threads=threads)),
    }
    times = race(entrants, CPU, rounds=1, warm_up=False)
    if not np.allclose(found["ours"].sum(axis=1), np.ravel(found["peer"].sum(axis=1)), atol=1e-4):
        raise AssertionError("sparse_dot_topn finds other scores")
    yield speedup("100,000 TF-IDF names, top-10", times["ours"], times["peer"], 2)


def from_a_file() -> Iterator[Row]:
    queries, items = gaussian(ITEMS, 64)
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "items.index")
        mx.search.Index(items).save(path)
        entrants: dict[str, Work] = {
            "build": lambda: mx.search.Index(items),
            "between": mx.storage.empty_cache,  # a server that starts has no pages to use again
            "load": lambda: mx.search.Index.load(path).topk(queries[0], 10),
        }
        times = race(entrants, CPU, rounds=3)
    share = times["load"] / times["build"]
    note = f"{share:.2f} of the {times['build']:.2f} s to build it"
    yield Row("load an index, one query", "mxpool", times["load"], "s", note, "0.1", share <= 0.1)


def run(ctx: mx.Context) -> Iterator[Row]:
    yield from metrics_beside_dot()
    yield from few_queries()
    yield from among_words()
    yield from among_names()
    yield from from_a_file()
