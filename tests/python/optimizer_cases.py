"""Short runs of optimisers, for mxpool or MXNet. Run as a script, it asks the real MXNet."""

import itertools
import json
import sys

import numpy as np

STEPS, ROWS, WIDTH = 20, 9, 3
NAMES = ["a_weight", "b_weight", "c_bias"]
SCHEDULERS = {
    "factor": "FactorScheduler(3, 0.5, 0.004, 0.1, 2, 0.01)",
    "multi": "MultiFactorScheduler([4, 5, 11], 0.3, 0.1, 3, 0.02, 'constant')",
    "poly": "PolyScheduler(15, 0.1, 2, 0.01, 4)",
    "cosine": "CosineScheduler(15, 0.1, 0.01, 4, 0.02)",
}
OPTIMIZERS = {
    "sgd": ("sgd", {}),
    "sgd-eager": ("sgd", {"lazy_update": False}),
    "momentum": ("sgd", {"momentum": 0.9}),
    "momentum-eager": ("sgd", {"momentum": 0.9, "lazy_update": False}),
    "adam": ("adam", {}),
    "adam-eager": ("adam", {"lazy_update": False, "beta1": 0.8, "learning_rate": 0.05}),
    "adagrad": ("adagrad", {}),
    "ftrl": ("ftrl", {"lamda1": 0.3}),
    "group": ("groupadagrad", {}),
}
# MXNet has no sparse kernels for these. Its NAG decays the momentum by a weight that it has just
# overwritten, and its AdaDelta ignores lr_mult, so those two are compared plain.
DENSE_OPTIMIZERS = {
    "nag": ("nag", {"momentum": 0.9}),
    "rmsprop": ("rmsprop", {}),
    "rmsprop-centred": ("rmsprop", {"centered": True, "clip_weights": 1.0}),
    "adadelta": ("adadelta", {}),
}
# Of the weight and of the gradient.
LAYOUTS = ["default default", "default row_sparse", "row_sparse row_sparse"]
RUNS = [
    " ".join(case)
    for case in itertools.product(OPTIMIZERS, LAYOUTS, ["plain", "tuned", *SCHEDULERS])
] + [
    f"{key} {LAYOUTS[0]} {variant}"
    for key in DENSE_OPTIMIZERS
    for variant in ("plain", "tuned")
    if variant == "plain" or key.startswith("rmsprop")
]
CALLS = [
    "nd.sgd_update(w, g, 0.1)",
    "nd.sgd_update(w, r, 0.1, 0.5, 2, 0.7, out=w)",
    "nd.sparse.sgd_update(w, r, 0.1, 0.5, lazy_update=False, out=w)",
    "nd.sgd_update(w, g, 0.1, clip_gradient=0, out=b)",
    "nd.sgd_mom_update(w, g, a, 0.1, 0.9, 0.5, 2, 0.7)",
    "nd.sgd_mom_update(w, r, a, 0.1, 0.9, 0.5, out=w)",
    "nd.adam_update(w, g, a, b, 0.1)",
    "nd.adam_update(w, r, a, b, 0.1, 0.8, 0.9, 0.1, 0.5, 2, 0.7, False, out=w)",
    "nd.ftrl_update(w, g, a, b, 0.1, out=w)",
    "nd.ftrl_update(w, g, a, b, 0.1, 0.5, 2, 0.5, 2, 0.7, out=w)",
    "nd.sparse.adagrad_update(w, r, b, 0.1, 0.2, 0, 2, 0.7, out=w)",
    "nd.contrib.group_adagrad_update(w, r, h, 0.1, 2, 0.7, 0.2, out=w)",
]


def gradient(mx, rng, stype):
    values = rng.standard_normal((ROWS, WIDTH)).astype(np.float32)
    values[rng.permutation(ROWS)[3:]] = 0
    return mx.nd.array(values).tostype(stype)


def make_optimizer(mx, case):
    key, _, grad_stype, variant = case.split()
    name, settings = (OPTIMIZERS | DENSE_OPTIMIZERS)[key]
    if variant == "plain":
        return mx.optimizer.create(name, **settings)
    has_decay = key != "group" and (key, grad_stype) != ("adagrad", "row_sparse")
    own = mx.sym.var("a_weight", lr_mult=0.5, wd_mult=2)
    optimizer = mx.optimizer.create(
        name,
        **settings,
        wd=0.1 if has_decay else 0,
        rescale_grad=0.5,
        clip_gradient=0.4,
        begin_num_update=0 if variant in SCHEDULERS else 7,
        lr_scheduler=eval(SCHEDULERS.get(variant, "None"), vars(mx.lr_scheduler)),
        param_idx2name=dict(enumerate(NAMES)),
        sym=own + mx.sym.var("b_weight") + mx.sym.var("c_bias"),
    )
    optimizer.set_lr_mult({"b_weight": 2, 2: 0.25})
    optimizer.set_wd_mult({"b_weight": 0.5})
    return optimizer


def trajectory(mx, case):
    """The weights after each step."""
    key, weight_stype, grad_stype, _ = case.split()
    if (key, grad_stype) == ("ftrl", "row_sparse") and mx.__name__ == "mxnet":
        weight_stype = grad_stype  # the only kind for which it has a lazy kernel
    rng = np.random.RandomState(0)
    weights = [mx.nd.array(rng.standard_normal((ROWS, WIDTH))).tostype(weight_stype) for _ in NAMES]
    updater, seen = mx.optimizer.get_updater(make_optimizer(mx, case)), []
    for _ in range(STEPS):
        updater([0, 1, 2], [gradient(mx, rng, grad_stype) for _ in NAMES], weights)
        seen.append([weight.asnumpy().tolist() for weight in weights])
    return seen


def call(mx, case):
    """The result, and every array that it might have changed."""
    rng = np.random.RandomState(0)
    arrays = {name: mx.nd.array(rng.uniform(0.1, 1, (ROWS, WIDTH))) for name in "wab"}
    arrays |= {"g": gradient(mx, rng, "default"), "r": gradient(mx, rng, "row_sparse")}
    arrays["h"] = mx.nd.ones((ROWS, 1))
    result = eval(case, {"nd": mx.nd, **arrays})
    return [
        value for each in (result, *arrays.values()) for value in each.asnumpy().ravel().tolist()
    ]


if __name__ == "__main__":
    import mxnet

    outcomes = {case: trajectory(mxnet, case) for case in RUNS}
    with open(sys.argv[1], "w") as file:
        json.dump(outcomes | {case: call(mxnet, case) for case in CALLS}, file)
