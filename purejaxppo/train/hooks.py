"""`Hooks`: how the loop calls a learner's extensions, and checks what they return."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from purejaxppo import devices
from purejaxppo.algorithms.loss_terms import LossTerm, checked_loss, scalars
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.checks import as_state
from purejaxppo.envs.parameters import changed, conform, numeric_parameters, parameters
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import derive
from purejaxppo.train.state import State
from purejaxppo.trees import zeros_like
from purejaxppo.types import AnySteps, Array, Batch, Metrics, Outputs, PyTree, Rollout, Scalars

Set = Callable[..., State]  # `learner.set`

# What each method is given, and what it returns.
METHODS = {
    "init": (("key", "rollout"), ("params", "state")),
    "on_start": (("state",), ("state", "changes")),
    "on_rollout": (("params", "state", "rollout"), ("state", "rollout", "metrics")),
    "on_batch": (("params", "state", "batch"), ("state", "batch", "metrics")),
    "loss": (("params", "state", "minibatch", "outputs", "key"), ("loss", "metrics")),
    "on_update": (("state", "metrics"), ("state", "changes")),
    "on_evaluation": (("state",), ("state", "changes")),
}


@dataclasses.dataclass(frozen=True)
class Hooks:
    """Extensions run in the order in which they were given."""

    extensions: Mapping[str, Any]
    settings: Scalars  # the numeric fields that can be traced, as "name.field"
    obstacles: Mapping[str, str | None] = dataclasses.field(default_factory=dict)  # to the others

    @classmethod
    def of(cls, extensions: Mapping[str, Any]) -> "Hooks":
        """With all their numeric fields as settings."""
        for name, extension in extensions.items():
            _check_extension(name, extension)
        with jax.ensure_compile_time_eval():
            settings = {
                f"{name}.{field}": jnp.asarray(value, jnp.result_type(value))
                for name, extension in extensions.items()
                for field, value in numeric_parameters(extension).items()
            }
        return cls(dict(extensions), settings)

    def only(self, obstacles: Mapping[str, str | None]) -> "Hooks":
        """The same, where only the fields that have None in `obstacles` are traced."""
        traced = {name: self.settings[name] for name, x in obstacles.items() if x is None}
        return Hooks(self.extensions, traced, obstacles)

    def having(self, *methods: str) -> list[str]:
        """The names of the extensions with any of these methods."""
        return [k for k, x in self.extensions.items() if any(hasattr(x, m) for m in methods)]

    def checked_setting(self, name: str, value: Any) -> Array:
        """A value for "name.field", as an array like its present one."""
        if name not in self.settings:
            known = [f"{k}.{field}" for k, x in self.extensions.items() for field in parameters(x)]
            if name in known:
                cause = self.obstacles.get(name)
                raise ValueError(
                    f"{name} cannot be traced: give it to the extension itself."
                    + (f" When it is traced, the extension raises {cause}" if cause else "")
                )
            raise unknown_name("setting of an extension", name, known)
        return conform(name, value, self.settings[name], kind="setting")

    # The loop's calls

    def init(self, key: Array, state: State, policy: Policy, like: Rollout, set_: Set) -> State:
        """`state` with each extension's parameters and state, and its first changes."""
        params, own = dict.fromkeys(self.extensions), dict.fromkeys(self.extensions)
        for number, name in enumerate(self.having("init")):
            # One run at a time: a QR in a user's initialiser would deadlock under vmap.
            init = sequential_vmap(functools.partial(self._first, name, like))
            given = jax.lax.stop_gradient((state.settings, policy))
            params[name], own[name] = init(derive(key, number), *given)
        state = state.replace(params=state.params | {"extensions": params}, extensions=own)
        return self._change("on_start", state, set_)

    def on_rollout(
        self, state: State, policy: Policy, steps: Rollout
    ) -> tuple[State, Any, Scalars]:
        """Before rewards are scaled and advantages estimated."""
        return self._transform("on_rollout", state, policy, steps)

    def on_batch(self, state: State, policy: Policy, batch: Batch) -> tuple[State, Batch, Scalars]:
        """After that, and before advantages are standardised."""
        return self._transform("on_batch", state, policy, batch)

    def loss_terms(self, state: State, policy: Policy) -> tuple[LossTerm, ...]:
        """The extensions' losses, with one update's states and settings."""
        return tuple(functools.partial(self._loss, x, state, policy) for x in self.having("loss"))

    def on_update(self, state: State, metrics: Metrics, set_: Set) -> State:
        """Between updates."""
        return self._change("on_update", state, set_, metrics)

    def on_evaluation(self, state: State, set_: Set) -> State:
        """The state that a policy is taken from. Training goes on from the one before."""
        return self._change("on_evaluation", state, set_)

    def _first(
        self, name: str, like: Rollout, key: Array, settings: Scalars, policy: Policy
    ) -> Any:
        found = self._call(name, "init", settings, {"policy": policy}, key, zeros_like(like))
        return jax.tree.map(_strongly_typed, as_state(found, self._source(name, "init")))

    def _transform(
        self, method: str, state: State, policy: Policy, steps: AnySteps
    ) -> tuple[State, AnySteps, Scalars]:
        """Every device runs the method on all samples, so that all keep the same state."""
        if not self.having(method):
            return state, steps, {}
        steps = _along_batch(devices.gathered, steps)
        metrics: Scalars = {}
        for name in self.having(method):
            given = state.params["extensions"][name], state.extensions[name], steps
            own, found, reported = self._call(
                name, method, state.settings, {"policy": policy}, *given
            )
            source = self._source(name, method)
            state, steps = (
                self._kept(name, method, state, own),
                _checked(source, name, steps, found),
            )
            metrics |= {f"{name}/{k}": x for k, x in scalars(source, reported).items()}
        return state, _along_batch(devices.own_part, steps), metrics

    def _loss(
        self,
        name: str,
        state: State,
        policy: Policy,
        params: PyTree,
        batch: Batch,
        outputs: Outputs,
        key: Array,
    ) -> tuple[Array, Scalars]:
        own = {k.partition("/")[2]: x for k, x in batch.extras.items() if k.startswith(f"{name}/")}
        batch = batch.replace(extras=batch.extras | own)
        policy = policy.replace(params={role: params[role] for role in policy.params})
        given = params["extensions"][name], state.extensions[name], batch, outputs, key
        found = self._call(name, "loss", state.settings, {"policy": policy}, *given)
        loss, metrics = checked_loss(self._source(name, "loss"), found)
        return loss, {f"{name}/{k}": x for k, x in ({"loss": loss} | metrics).items()}

    def _change(self, method: str, state: State, set_: Set, *given: Any) -> State:
        for name in self.having(method):
            own, offered = state.extensions[name], {"env_params": state.env_params}
            own, changes = self._call(name, method, state.settings, offered, own, *given)
            try:
                state = set_(state, **changes)
            except ValueError as error:
                raise ValueError(f"{self._source(name, method)}: {error}") from error
            state = self._kept(name, method, state, own)
        return state

    def _call(self, name: str, method: str, settings: Scalars, offered: dict, *given: Any) -> tuple:
        """The method, on the extension with its present settings."""
        settings = self.settings | settings
        own = {k.partition(".")[2]: settings[k] for k in self.settings if k.startswith(f"{name}.")}
        function = getattr(changed(self.extensions[name], **own), method)
        result = function(*given, **_asked_for(function, settings=settings, **offered))
        wanted = METHODS[method][1]
        fits = isinstance(result, tuple) and len(result) == len(wanted)
        if not fits or (method != "init" and not isinstance(result[-1], Mapping)):
            last = "" if method == "init" else f", where {wanted[-1]} is a dict"
            source = self._source(name, method)
            raise ValueError(f"{source} must return ({', '.join(wanted)}){last}.")
        return result

    def _kept(self, name: str, method: str, state: State, own: PyTree) -> State:
        source = self._source(name, method)
        own = _like(f"{source} returns a state", state.extensions[name], as_state(own, source))
        return state.replace(extensions=state.extensions | {name: own})

    def _source(self, name: str, method: str) -> str:
        return f"{type(self.extensions[name]).__name__}.{method}"


def _check_extension(name: Any, extension: Any) -> None:
    if not isinstance(name, str) or not name or {".", "/"} & set(name) or name == "env_params":
        raise ValueError(f"An extension's name must be text without . or /, not {name!r}.")
    if isinstance(extension, type):
        raise ValueError(f"An extension must be an instance: pass {extension.__name__}().")
    kind = type(extension).__name__
    for method in dir(extension):
        if (
            method.startswith("on_")
            and method not in METHODS
            and callable(getattr(extension, method))
        ):
            raise ValueError(f"{kind}: {unknown_name('method', method, METHODS)}")
    if not (methods := [method for method in METHODS if hasattr(extension, method)]):
        raise ValueError(f"The extension {kind} has none of the methods {', '.join(METHODS)}.")
    for method in methods:
        function, given = getattr(extension, method), METHODS[method][0]
        offered = "settings", "env_params" if "changes" in METHODS[method][1] else "policy"
        try:
            inspect.signature(function).bind(
                *given, **_asked_for(function, **dict.fromkeys(offered))
            )
        except TypeError:
            raise ValueError(
                f"{kind}.{method} must take (self, {', '.join(given)}), and may add "
                f"{' and '.join(offered)}."
            ) from None


def _asked_for(function: Callable, **offered: Any) -> dict[str, Any]:
    return {k: x for k, x in offered.items() if k in inspect.signature(function).parameters}


def _strongly_typed(x: Array) -> Array:
    """A Python number would otherwise change its type in the first update."""
    return x.astype(x.dtype) if x.weak_type else x


def _like(what: str, before: PyTree, after: PyTree) -> PyTree:
    """`after`, which must have the structure and the shapes of `before`, in its types."""
    if (old := jax.tree.structure(before)) != (new := jax.tree.structure(after)):  # type: ignore[operator]
        raise ValueError(f"{what} of another structure: {new} in place of {old}.")

    def leaf(path: tuple, old: Array, new: Any) -> Array:
        new = jnp.asarray(new)
        floats = [jnp.issubdtype(x.dtype, jnp.floating) for x in (old, new)]
        if old.shape != new.shape or floats == [False, True]:
            raise ValueError(
                f"{what} that changed{jax.tree_util.keystr(path) and ' in '}"
                f"{jax.tree_util.keystr(path)}, from shape {old.shape} and {old.dtype} to shape "
                f"{new.shape} and {new.dtype}."
            )
        return new if new.dtype == old.dtype else new.astype(old.dtype)

    return jax.tree.map_with_path(leaf, before, after)


def _checked(source: str, name: str, before: Any, after: Any) -> Any:
    """New `extras` join those of the other extensions, also under "name/key", where none clash."""
    kind = type(before).__name__
    if type(after) is not type(before):
        raise ValueError(f"{source} must return the {kind} second, not {type(after).__name__}.")
    if not isinstance(before, Batch):
        return _like(f"{source} returns a {kind}", before, after)
    added = {k: x for k, x in after.extras.items() if x is not before.extras.get(k)}
    # With a memory, minibatches are whole sequences, so one entry can stand for each.
    allowed = [before.mask.shape, *[(1, before.mask.shape[1])] * len(jax.tree.leaves(before.carry))]
    for key, tree in added.items():
        if any(jnp.shape(x)[:2] not in allowed for x in jax.tree.leaves(tree)):
            raise ValueError(f"{source}: extras[{key!r}] must start with axes {before.mask.shape}.")
    extras = before.extras | added | {f"{name}/{key}": x for key, x in added.items()}
    same = _like(f"{source} returns a Batch", before, after.replace(extras=before.extras))
    return same.replace(extras=extras)


def _along_batch(function: Callable[[PyTree, int], PyTree], steps: AnySteps) -> AnySteps:
    """`function(tree, axis)` along the axis B of each field that has one."""
    apart = {"carry": function(steps.carry, 0)}
    if isinstance(steps, Rollout):
        apart["report"] = steps.report
    return function(steps.replace(**dict.fromkeys(apart)), 1).replace(**apart)
