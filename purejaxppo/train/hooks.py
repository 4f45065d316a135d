"""`Hooks`: how the loop calls a learner's extensions."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from purejaxppo import devices
from purejaxppo.algorithms.loss_terms import LossTerm, checked_loss, scalars
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.checks import as_state
from purejaxppo.envs.parameters import (
    changed,
    conform,
    conform_tree,
    numeric_parameters,
    parameters,
    tree_parameters,
)
from purejaxppo.envs.tracing import held
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import derive
from purejaxppo.train.hook_checks import (
    METHODS,
    asked_for,
    check_extension,
    checked_steps,
    shaped_like,
    strongly_typed,
)
from purejaxppo.train.state import State
from purejaxppo.trees import zeros_like
from purejaxppo.types import AnySteps, Array, Batch, Metrics, Outputs, PyTree, Rollout, Scalars

Set = Callable[..., State]  # `learner.set`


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
            check_extension(name, extension)
        if len(rivals := [k for k, x in extensions.items() if hasattr(x, "surrogate")]) > 1:
            raise ValueError(
                f"Only one extension may have a surrogate, not {' and '.join(rivals)}."
            )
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

    @property
    def trees(self) -> dict[str, PyTree]:
        """The fields that are pytrees of arrays. Each is a setting once it is given a value."""
        each = self.extensions.items()
        return {f"{name}.{k}": x for name, own in each for k, x in tree_parameters(own).items()}

    def held(self, changing: Collection[str]) -> Scalars:
        """The settings that every state holds."""
        named = {k: self.checked_setting(k, x) for k, x in self.trees.items() if k in changing}
        return held(self.settings, changing) | named

    def checked_setting(self, name: str, value: Any) -> PyTree:
        """A value for "name.field", as arrays like its present ones."""
        if name not in self.settings and name in (trees := self.trees):
            return conform_tree(name, value, trees[name])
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

    def surrogate(self, state: State) -> Callable[[Array, Array], Array] | None:
        """What each sample should maximise, if an extension says so."""
        each = (functools.partial(self._surrogate, x, state) for x in self.having("surrogate"))
        return next(each, None)

    def chooser(self, state: State) -> Callable[[Scalars, Array], Scalars] | None:
        """From a fresh level and a key to the level to play, if any extension chooses."""
        return functools.partial(self._chosen, state) if self.having("choose_level") else None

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
        return jax.tree.map(strongly_typed, as_state(found, self._source(name, "init")))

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
                checked_steps(source, name, steps, found),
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

    def _surrogate(self, name: str, state: State, ratio: Array, advantage: Array) -> Array:
        offered = {"state": state.extensions[name]}
        found = self._call(name, "surrogate", state.settings, offered, ratio, advantage)
        if not isinstance(found, jax.Array) or found.shape != ratio.shape:
            given = f"shape {found.shape}" if isinstance(found, jax.Array) else type(found).__name__
            raise ValueError(
                f"{self._source(name, 'surrogate')} must return a number for each sample, in the "
                f"shape {ratio.shape} of its arguments, and not {given}."
            )
        return found.astype(ratio.dtype)

    def _chosen(self, state: State, level: Scalars, key: Array) -> Scalars:
        for number, name in enumerate(self.having("choose_level")):
            given = state.extensions[name], dict(level), derive(key, number)
            found = self._call(name, "choose_level", state.settings, {}, *given)
            level = shaped_like(
                f"{self._source(name, 'choose_level')} returns a level", level, found
            )
        return level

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

    def _call(self, name: str, method: str, settings: Scalars, offered: dict, *given: Any) -> Any:
        """The method, on the extension with its present settings."""
        settings = self.settings | settings
        own = {k.partition(".")[2]: x for k, x in settings.items() if k.startswith(f"{name}.")}
        function = getattr(changed(self.extensions[name], **own), method)
        result = function(*given, **asked_for(function, settings=settings, **offered))
        if not (wanted := METHODS[method][1]):
            return result
        fits = isinstance(result, tuple) and len(result) == len(wanted)
        if not fits or (method != "init" and not isinstance(result[-1], Mapping)):
            last = "" if method == "init" else f", where {wanted[-1]} is a dict"
            source = self._source(name, method)
            raise ValueError(f"{source} must return ({', '.join(wanted)}){last}.")
        return result

    def _kept(self, name: str, method: str, state: State, own: PyTree) -> State:
        source = self._source(name, method)
        own = shaped_like(
            f"{source} returns a state", state.extensions[name], as_state(own, source)
        )
        return state.replace(extensions=state.extensions | {name: own})

    def _source(self, name: str, method: str) -> str:
        return f"{type(self.extensions[name]).__name__}.{method}"


def _along_batch(function: Callable[[PyTree, int], PyTree], steps: AnySteps) -> AnySteps:
    """`function(tree, axis)` along the axis B of each field that has one."""
    apart = {"carry": function(steps.carry, 0)}
    if isinstance(steps, Rollout):
        apart["report"] = steps.report
    return function(steps.replace(**dict.fromkeys(apart)), 1).replace(**apart)
