"""What all optimisers share: rates, multipliers, counts of updates, and creation by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from .._checks import finite, integer
from .._dtypes import is_narrow_float
from .._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from .._transaction import Transaction
from .._warnings import warn
from ..nd import NDArray
from ._undo import keep_all, run_undoably

if TYPE_CHECKING:
    from ..sym import Symbol

Index: TypeAlias = int | str
_Class = TypeVar("_Class", bound="type[Optimizer]")


class Optimizer:
    """The base of optimisers. A subclass defines `update`, and `create_state` if it has any."""

    opt_registry: ClassVar[dict[str, type["Optimizer"]]] = {}
    _is_master_last = False

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Callable[[int], float] | None = None,
        sym: "Symbol | None" = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise InvalidTypeError(f"lr_scheduler must be a scheduler, not {lr_scheduler!r:.80}")
        if param_idx2name is not None and not isinstance(param_idx2name, Mapping):
            raise InvalidTypeError("param_idx2name must be a dict from indices to names")
        if clip_gradient is not None and clip_gradient != np.inf:
            clip_gradient = finite("clip_gradient", clip_gradient)
        self.rescale_grad = finite("rescale_grad", rescale_grad)
        self.wd = finite("wd", wd)
        self.clip_gradient = clip_gradient
        self.lr = 0.01 if learning_rate is None else finite("learning_rate", learning_rate)
        self.lr_scheduler = lr_scheduler
        if learning_rate is not None and hasattr(lr_scheduler, "base_lr"):
            lr_scheduler.base_lr = self.lr  # type: ignore[union-attr]
        self.begin_num_update = self.num_update = integer("begin_num_update", begin_num_update)
        if self.num_update < 0:
            raise InvalidValueError(f"begin_num_update is {self.num_update}, which is negative")
        self._index_update_count: dict[Index, int] = {}
        self.multi_precision = bool(multi_precision)
        self.idx2name = dict(param_idx2name or {})
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.param_dict = param_dict or {}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: _Class) -> _Class:
        """A decorator, after which `create` knows the class by its name in any case."""
        if not isinstance(klass, type) or not issubclass(klass, Optimizer):
            raise InvalidTypeError(f"only subclasses of Optimizer can be registered, not {klass!r}")
        name = klass.__name__.lower()
        if name in Optimizer.opt_registry:
            warn(f"{klass.__name__} replaces an optimiser of the same name")
        Optimizer.opt_registry[name] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> "Optimizer":
        """An optimiser of a registered class, made with these arguments."""
        known = Optimizer.opt_registry
        if not isinstance(name, str) or name.lower() not in known:
            raise InvalidValueError(
                f"there is no optimiser {name!r}; use one of {', '.join(sorted(known))}"
            )
        return known[name.lower()](**kwargs)

    @property
    def learning_rate(self) -> float:
        """The present rate, from the scheduler if there is one."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Sets the rate. It raises if a scheduler sets it."""
        if self.lr_scheduler is not None:
            raise InvalidValueError("the learning rate cannot be set, because lr_scheduler sets it")
        self.lr = finite("lr", lr)

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Factors for the learning rate, by name or index. They override the variables' own."""
        self.lr_mult = self._multipliers("lr_mult", args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """As set_lr_mult, for decay. It is 0 for names that end in neither _weight nor _gamma."""
        exempt = (n for n in self.idx2name.values() if not n.endswith(("_weight", "_gamma")))
        factors = self._multipliers("wd_mult", args_wd_mult)
        self._exempt = set(exempt) - factors.keys()
        self.wd_mult = dict.fromkeys(self._exempt, 0.0) | factors

    def _follow(self, symbol: "Symbol") -> None:
        """Takes the factors of a graph's variables, except those that were set here."""
        self.sym_info = symbol.attr_dict(), symbol.list_arguments()
        self.lr_mult = self._multipliers("lr_mult", self.lr_mult)
        chosen = {
            key: factor for key, factor in self.wd_mult.items() if factor or key not in self._exempt
        }
        self.wd_mult |= self._multipliers("wd_mult", chosen)

    def _multipliers(self, what: str, given: Mapping[Any, float]) -> dict[Any, float]:
        attributes, names = self.sym_info or ({}, [])
        key = f"__{what}__"
        own = {name: attributes[name][key] for name in names if key in attributes.get(name, ())}
        return {k: finite(f"the {what} of {k}", v) for k, v in {**own, **given}.items()}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` keeps for a weight between steps."""
        return None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """One step, which changes `weight` and `state` in place."""
        raise UnsupportedError(f"{type(self).__name__} must define update")

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and is_narrow_float(weight.dtype)

    def _in_own_order(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        """Turns (master, state) into this class's order, and back."""
        return (pair[1], pair[0]) if self._is_master_last else pair

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """With `multi_precision`, a 16-bit weight's state is (a float32 copy, its state).

        As in MXNet, SGD and NAG have the two in the other order.
        """
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.astype(np.float32).materialize()
        return self._in_own_order((master, self.create_state(index, master)))

    def update_multi_precision(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any
    ) -> None:
        """As update, for a state from create_state_multi_precision."""
        if not self._has_master(weight):
            return self.update(index, weight, grad, state)
        master, own = self._in_own_order(state)
        with Transaction() as step:
            self._keep(step)
            run_undoably(step, state, self.update, index, master, grad.astype(np.float32), own)
            master.copyto(weight)
        return None

    def _keep(self, step: Transaction) -> None:
        """Notes the counts, and whatever a subclass or a user's scheduler keeps in attributes."""
        step.keep(vars(self))
        step.keep(self._index_update_count)
        if self.lr_scheduler is not None:
            step.keep(getattr(self.lr_scheduler, "__dict__", {}))

    def _step(
        self,
        step: Transaction,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
    ) -> None:
        """Updates several weights, as the last part of `step`."""
        own = list(keep_all(step, vars(self), {id(self.param_dict), id(self.idx2name)}))
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            update, written = self.update_multi_precision, (weight, grad, state, *own)
            run_undoably(step, written, update, index, weight, grad, state)

    def _multiplier_of(self, what: str, index: Index) -> float:
        """A weight's "lr_mult" or "wd_mult"."""
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], what))
        factors: dict[Any, float] = getattr(self, what)
        return factors.get(index if index in factors else self.idx2name.get(index), 1.0)

    # Users' subclasses call the next three by MXNet's names.

    def _update_count(self, index: Index) -> None:
        counts = self._index_update_count
        count = counts[index] = counts.get(index, self.begin_num_update) + 1
        if count > self.num_update:
            self.num_update = count

    def _get_lr(self, index: Index) -> float:
        return self.learning_rate * self._multiplier_of("lr_mult", index)

    def _get_wd(self, index: Index) -> float:
        return self.wd * self._multiplier_of("wd_mult", index)


register = Optimizer.register
create = Optimizer.create_optimizer
