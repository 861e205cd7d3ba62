"""The programs in examples/ that the demo does not run."""

import re
import subprocess
import sys

import numpy as np
import pytest

from frameworks import job, needs
from support import ROOT, host_only

pytestmark = host_only


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def movielens(data, tmp_path_factory):
    pytest.importorskip("scipy")
    folder, ratings = tmp_path_factory.mktemp("movielens"), "public/movielens-small/ratings.csv"
    return example("movielens.py", data / ratings, "--folder", folder), folder


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def test_movielens(movielens):
    result, folder = movielens
    assert result.stdout.startswith("100004 ratings of 9066 films by 671 users\n"), result.stderr
    losses = [float(loss) for loss in re.findall(r"Loss in epoch \d+: (\S+)", result.stdout)]
    assert losses[-1] < losses[0] < np.log(2)
    wanted = dict(table(folder / "held-out.csv"))
    ranks = [rank for user, rank, film, _ in table(folder / "top.csv") if wanted[user] == film]
    assert len(ranks) / 671 > 0.03  # chance would give 10 in about 9000
    assert f"recall@10: {len(ranks) / 671:.6f}" in result.stdout
    assert f"ndcg@10: {np.sum(1 / np.log2(np.add(ranks, 2))) / 671:.6f}" in result.stdout


@pytest.mark.filterwarnings("ignore:.*BLAS:RuntimeWarning")
def test_movielens_matches_implicit(movielens, data):
    als = pytest.importorskip("implicit.cpu.als")
    from scipy.sparse import csr_matrix

    _, folder = movielens
    ratings = table(data / "public/movielens-small/ratings.csv")
    (users, rows), (films, columns) = (
        np.unique(ratings[:, i], return_inverse=True) for i in (0, 1)
    )
    kept = ratings[:, 1] != table(folder / "held-out.csv")[rows, 1]
    seen = csr_matrix((np.ones(kept.sum()), (rows[kept], columns[kept])), (len(users), len(films)))
    model = als.AlternatingLeastSquares()
    with np.load(folder / "factors.npz") as factors:
        model.user_factors, model.item_factors = factors["users"], factors["films"]
    best, scores = model.recommend(np.arange(len(users)), seen, N=11)
    top = table(folder / "top.csv").reshape(len(users), 10, 4)
    assert top[:, 0, 0].tolist() == users.tolist()
    assert np.float32(top[..., 3]).tolist() == scores[:, :10].tolist()
    untied = (np.diff(scores) != 0).all(axis=1)  # implicit orders equal scores in its own way
    assert untied.mean() > 0.9
    assert top[untied, :, 2].tolist() == films[best[untied, :10]].tolist()


def test_movielens_in_each_format(tmp_path):
    pytest.importorskip("scipy")
    rows = np.random.default_rng(0).integers(1, (40, 90, 6, 10**9), (1500, 4))
    printed = set()
    for separator, header in (
        (",", "userId,movieId,rating,timestamp"),
        ("::", ""),
        ("\t", "Ratings\n\n"),
    ):
        np.savetxt(tmp_path / "ratings", rows, "%d", separator, header=header, comments="")
        printed.add(example("movielens.py", tmp_path / "ratings", "--folder", tmp_path).stdout)
    assert ["Films for user 1:" in text for text in printed] == [True]
    (tmp_path / "ratings").write_text("1,2,3,4\n1,2,x,4\n")
    assert "line 2: expected user" in example("movielens.py", tmp_path / "ratings").stderr


@needs("torch")
def test_wide_pytorch(tmp_path):
    path = ROOT / "examples/wide_pytorch.py"
    assert "import mxpool" not in path.read_text()
    code = f"""
        import runpy
        found = runpy.run_path({str(path)!r})
        assert found["scores"].shape == (1000, 1_000_000)
        assert plugins.torch.is_lazy(found["scores"])
        assert mx.storage.stats().peak_in_use < 512 * MiB
        items, gradient = found["items"].detach().numpy(), found["items"].grad.numpy()
        queries, wanted = found["queries"].numpy(), found["wanted"].numpy()
        items += 100 * gradient  # as they were before the step
        scores = queries[:8] @ items.T
        best = [sorted(row.argpartition(-10)[-10:], key=lambda i: -row[i]) for row in scores]
        assert found["best"][:8].tolist() == best
        # NumPy takes too long over all rows, so it checks the loss given their log-sum-exps.
        totals = found["scores"].detach().logsumexp(1).numpy()
        np.testing.assert_allclose(totals[:8], np.log(np.exp(scores).sum(1)), rtol=1e-5)
        loss = np.mean(totals - (queries * items[wanted]).sum(1))
        shares = np.exp(items[wanted] @ queries.T - totals) - (wanted[:, None] == wanted)
        np.testing.assert_allclose(gradient[wanted], shares @ queries / 1000, atol=1e-6)
        print(f"The best items for the first query: {{np.array(best[0]).tolist()}}")
        print(f"The loss: {{loss:.2f}}")
    """
    lines = job(tmp_path, code, "--budget", "1GiB").stdout.splitlines()
    assert len(lines) == 4
    assert lines[:2] == lines[2:]
