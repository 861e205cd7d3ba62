"""public_names.txt lists what users may call, so that no change to it goes unnoticed.

Whatever leaves it needs an upgrade step in CHANGELOG.md.
To write it afresh: PYTHONPATH=tests/python python tests/python/project/test_public_names.py
"""

import argparse
import inspect
import pathlib
import types

import mxpool as mx
from mxpool._cli import _parser
from support import TESTS

LISTED = TESTS / "public_names.txt"


def call_of(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def names_in(path, thing, seen):
    is_space = isinstance(thing, types.ModuleType | types.SimpleNamespace | type)
    if is_space and id(thing) in seen:
        yield f"{path} is {seen[id(thing)]}"
    elif isinstance(thing, type):
        seen[id(thing)] = path
        # Arrays and symbols are made by functions.
        is_made = issubclass(thing, mx.nd.NDArray | mx.sym.Symbol | Exception)
        yield path + ("" if is_made else call_of(thing))
        own = {
            name
            for base in thing.__mro__
            if id(base) not in seen or base is thing
            for name in vars(base)
            if base.__module__.startswith("mxpool")
        }
        for name in sorted(name for name in own if not name.startswith("_")):
            yield from names_in(f"{path}.{name}", getattr(thing, name), seen)
    elif is_space:
        seen[id(thing)] = path
        for name in sorted(
            getattr(thing, "__all__", vars(thing)),
            key=lambda name: (name in ("module", "ndarray", "symbol"), name != "mxnet", name),
        ):
            yield from names_in(f"{path}.{name}", getattr(thing, name), seen)
    else:
        yield path + (call_of(thing) if inspect.isfunction(thing) else "")


def flags():
    (commands,) = (
        each for each in _parser()._actions if isinstance(each, argparse._SubParsersAction)
    )
    for name, parser in commands.choices.items():
        for action in parser._actions:
            yield f"mxpool {name} {' '.join(action.option_strings) or action.dest}"


def public_names():
    return [*names_in("mx", mx, {}), *flags()]


def test_the_public_names_are_those_listed():
    assert sorted(set(public_names())) == LISTED.read_text().splitlines()


def test_every_other_module_is_private():
    package = pathlib.Path(mx.__file__).resolve().parent
    paths = [path.relative_to(package).with_suffix("").parts for path in package.rglob("*.py")]
    public = {".".join(parts) for parts in paths if not any(part.startswith("_") for part in parts)}
    assert public == {
        "attribute",
        "autograd",
        "base",
        "callback",
        "sklearn",
        "context",
        "initializer",
        "kvstore",
        "lr_scheduler",
        "model",
        "nd.contrib",
        "nd.random",
        "nd.sparse",
        "operator",
        "optimizer.contrib",
        "plugins.cupy",
        "plugins.mxnet",
        "plugins.numpy",
        "plugins.tensorflow",
        "plugins.torch",
        "random",
        "storage",
        "test_utils",
    }


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in sorted(set(public_names()))))
