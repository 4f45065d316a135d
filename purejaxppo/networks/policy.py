"""`Policy`: a model with its numbers. It is a pytree, and the loop acts through it too."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxppo.config.validators import one_of
from purejaxppo.envs import actions
from purejaxppo.envs.checks import mask_in
from purejaxppo.envs.task import EnvSpec
from purejaxppo.files import PathLike
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.attention import Transformer
from purejaxppo.networks.model import Model
from purejaxppo.networks.network import carry_after, further, main
from purejaxppo.networks.policy_files import write_policy
from purejaxppo.trees import add_axis, is_traced, select, take
from purejaxppo.types import Array, Outputs, PyTree, Scalars, Steps

SAMPLED, MOST_LIKELY = "sampled actions", "most likely actions"
Carry = dict[str, PyTree]  # the actor's memory and the critic's


class Policy(struct.PyTreeNode):
    """A trained actor and critic, with all that they need to act.

    Attributes:
        params: the Flax parameters, under "actor" and "critic".
        obs_moments: the running moments of each key of the observation, or none.
        value_moments: those of the value targets, with `normalize_value`.
        reward_moments: those that set the critic's units, which further training needs.
        reward_scale: the factor on rewards that sets them too.
        obs_clip: the bound on standardised observations.
        min_std: the floor under a Gaussian's deviation.
        bounds: the lower and upper bounds of a Box of actions.
        env_params: the traced parameters of the environment that it was trained for.
        model: the networks' structure.
        origin: how to build that environment again.
        eval_actions: how it acts where it is scored or shown, as in `Config`.
        dtype: the precision that it computes in. Only the loop lowers it.
        offered: the one network that `only` chose, or None.
    """

    params: PyTree
    obs_moments: dict[str, Moments]
    value_moments: Moments | None
    reward_moments: Moments | None
    reward_scale: Array | None
    obs_clip: Array | None
    min_std: Array | None
    bounds: tuple[Array, Array] | None
    env_params: Scalars
    model: Model = struct.field(pytree_node=False)
    origin: EnvSpec = struct.field(pytree_node=False)
    eval_actions: str = struct.field(pytree_node=False, default="auto")
    dtype: str = struct.field(pytree_node=False, default="float32")
    offered: str | None = struct.field(pytree_node=False, default=None)

    def only(self, role: str) -> "Policy":
        """As `init_policy`, it gives this network and its statistics, and the other is fresh."""
        return self.replace(offered=one_of("actor", "critic").apply("role", role))

    def agent(self, number: int) -> "Policy":
        """Under `share_agents=False`, one agent's own policy, which can act and be exported."""
        check_single(self, "agent")
        if number not in range(count := self.model.agents) or count == 1:
            held = f"agents 0 to {count - 1}" if count > 1 else "one set of parameters for all"
            raise ValueError(f"There is no agent {number!r}: this policy has {held}.")
        params = jax.tree.map(lambda x: x[int(number)], self.params)
        return self.replace(params=params, model=self.model.for_agents(1))

    def save(self, path: PathLike) -> Path:
        """Writes one `.npz` file of arrays and plain data, for `load_policy`."""
        check_single(self, "save")
        if (path := Path(path).expanduser()).suffix.lower() != ".npz" or path.is_dir():
            raise ValueError(f"Cannot save to {path}: name a file that ends in .npz.")
        write_policy(path, self)
        return path

    # One agent's raw observation at a time

    def initial_carry(self) -> Carry:
        """The memory at an episode's start: `carry=None` with a fixed structure."""
        return self.model.initial_carry()

    def act(
        self,
        obs: Any,
        *,
        carry: Carry | None = None,
        key: Array | None = None,
        action_mask: Any = None,
    ) -> tuple[Array, Carry]:
        """An action that is ready for the environment: sampled with a key, else the mode."""
        legal = self._legal(obs, action_mask)
        dist, carry = self._one("actor", obs, carry, legal)
        if legal is not None and (choices := self.model.actions.discrete):
            # Not even a NaN from a sensor may lead to an illegal action.
            even = choices.distribution(jnp.zeros(legal.shape, jnp.float32), legal)
            even = dist.replace(discrete=even) if self.model.actions.box else even
            dist = jax.tree.map(lambda x, y: jnp.where(jnp.isnan(x), y, x), dist, even)
        return self.for_env(dist, dist.mode() if key is None else dist.sample(key)), carry

    def value(self, obs: Any, *, carry: Carry | None = None) -> tuple[Array, Carry]:
        """The discounted return that the critic expects, in the environment's reward units."""
        value, carry = self._one("critic", obs, carry, None)
        if self.reward_moments is not None:
            value *= self.reward_moments.scale
        return value if self.reward_scale is None else value / self.reward_scale, carry

    def distribution(
        self, obs: Any, *, carry: Carry | None = None, action_mask: Any = None
    ) -> tuple[Any, Carry]:
        """A distrax distribution: for a Box, on the unit scale and before any squash."""
        dist, carry = self._one("actor", obs, carry, self._legal(obs, action_mask))
        return dist.to_distrax(), carry

    def attention(self, obs: Any, *, carry: Carry | None = None) -> tuple[Array, Carry]:
        """The actor's attention weights [layers, heads, window + 1], with `obs` itself last."""
        if not isinstance(self.model.actor.memory, Transformer):
            raise ValueError("Only an actor with rnn='transformer' has attention weights.")
        after = self._one("actor", obs, carry, None)[1]
        before = (self.initial_carry() if carry is None else carry)["actor"]
        return _attention(self, self.model.actor_view.checked(obs), before), after

    def _legal(self, obs: Any, mask: Any) -> Array | None:
        """The mask that is given, or else the one in the observation."""
        choices = self.model.actions.num_choices
        if mask is None and self.origin.masked and (mask := mask_in(obs, choices)) is None:
            raise ValueError(
                "This policy trained under action masks, so it never learned to avoid illegal "
                f"actions. Pass action_mask=, with {choices} flags that are true where legal."
            )
        if mask is None:
            return None
        if not is_traced(mask) and np.any(np.asarray(mask) < 0):
            raise ValueError("action_mask must be 1 where legal and else 0, never negative.")
        if not choices:
            raise ValueError("action_mask has no meaning for a Box of actions.")
        if (mask := jnp.asarray(mask) > 0).shape != (choices,):
            raise ValueError(f"action_mask has shape {mask.shape}; it must be {(choices,)}.")
        return mask

    def _one(self, role: str, obs: Any, carry: Carry | None, mask: Any) -> tuple[Any, Carry]:
        if self.model.agents > 1:
            raise ValueError("Each agent has parameters of its own: take one with policy.agent(0).")
        obs = self.model.body(role)[2].checked(obs)
        carry = self.initial_carry() if carry is None else carry
        result, own = _for_one(self, role, obs, carry[role], mask)
        return result, {**carry, role: own}

    # Sequences [L, B], for the loop

    def dists(
        self, obs: PyTree, carry: PyTree, start: Array, mask: Array | None, happened: Any = None
    ) -> tuple[Any, PyTree]:
        """The action distributions, and the actor's carry after the last step that `happened`."""
        outputs, carries = self.network("actor", obs, carry, start)
        return self._dist(outputs, mask), last_carry(carries, carry, start, happened)

    def values(self, obs: PyTree, carry: PyTree, start: Array) -> tuple[Array, PyTree]:
        """The values, and the critic's carries, for `carry_after`."""
        outputs, carries = self.network("critic", obs, carry, start)
        value = outputs[..., 0]
        if self.value_moments is not None:
            value = self.value_moments.mean + self.value_moments.scale * value
        return value, carries

    def remembered(self, obs: PyTree, carry: Carry, start: Array, happened: Any = None) -> Carry:
        """Both networks' carry after the last step that `happened`."""
        each = {role: self._features(role, obs, x, start)[1] for role, x in carry.items()}
        return {role: last_carry(x, carry[role], start, happened) for role, x in each.items()}

    def network(self, role: str, obs: PyTree, carry: PyTree, start: Array) -> tuple[Array, PyTree]:
        """One network's outputs [L, B, outputs], and its carry after each step."""
        features, carries = self._features(role, obs, carry, start)
        return self._head(role, features), carries

    def outputs(self, steps: Steps) -> Outputs:
        """Both networks, replayed from the stored carry. Values stay in the critic's units."""
        features, _ = self._features("actor", steps.obs, steps.carry["actor"], steps.start)
        dist, extras = (
            self._dist(self._head("actor", features), steps.action_mask),
            further(features),
        )
        if not self.model.shared:
            features, _ = self._features("critic", steps.obs, steps.carry["critic"], steps.start)
            # Two copies of one torso give the same names.
            prefix = "" if self.model.actor.is_own or self.model.critic.is_own else "critic/"
            extras |= {prefix + name: x for name, x in further(features).items()}

        def on(obs: PyTree, **others: PyTree) -> Outputs:
            return self.outputs(steps.replace(obs=obs, **others))

        return Outputs(dist, self._head("critic", features)[..., 0], extras, on)

    def with_actor(self, params: PyTree, obs_moments: dict[str, Moments]) -> "Policy":
        """With another actor of the same structure."""
        return self.replace(params=self.params | {"actor": params}, obs_moments=obs_moments)

    def inputs(self, obs: PyTree) -> Array:
        """All that the critic sees of `obs` [L, B, ...], standardised and flat: [L, B, inputs]."""
        seen = self.model.body("critic")[2].inputs(obs, self.obs_moments, self.obs_clip)
        return jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in jax.tree.leaves(seen)], -1)

    def example_obs(self) -> PyTree:
        """Zeros, in the shape of one observation as `act` needs it."""
        return self.model.actor_view.example()

    def for_env(self, dist: Any, sample: Array) -> Array:
        """A sample of `dist` as the environment takes it: shaped, shifted and within bounds."""
        return actions.for_env(self.model.actions, dist, sample, self.bounds)

    @property
    def manner(self) -> str:
        """How it acts where it is scored or shown, in the words that go with a score."""
        box, discrete = self.model.actions.box, self.model.actions.discrete
        if self.eval_actions == "auto" and box and discrete:
            return "sampled choices and a Box's most likely action"
        sampled = self.eval_actions == "sample" or (self.eval_actions == "auto" and discrete)
        return SAMPLED if sampled else MOST_LIKELY

    def _features(self, role: str, obs: PyTree, carry: PyTree, start: Array) -> tuple[Array, Any]:
        owner, network, view = self.model.body(role)
        inputs = functools.partial(view.inputs, moments=self.obs_moments, clip=self.obs_clip)
        seen = view.raw(obs) if view.is_dict else obs
        return network.features(self.params[owner], seen, carry, start, inputs, self.dtype)

    def _head(self, role: str, features: Array) -> Array:
        return getattr(self.model, role).outputs(self.params[role], features)

    def _dist(self, outputs: Array, action_mask: Array | None) -> Any:
        log_std = self.params["actor"].get("log_std")
        if log_std is not None and self.model.agents > 1:
            log_std = jnp.tile(log_std, (outputs.shape[1] // self.model.agents, 1))
        return actions.distribution(self.model.actions, outputs, action_mask, log_std, self.min_std)

    def __repr__(self) -> str:
        runs = _runs(self)
        count = sum(jnp.size(x) for x in jax.tree.leaves(self.params)) // math.prod(runs)
        batch = f", batch={runs}" if runs else ""
        return f"Policy(env={self.origin.name!r}, parameters={count:,}{batch})"


def last_carry(carries: PyTree, first: PyTree, start: Array, happened: Array | None) -> PyTree:
    """After each sequence's last step, of those that `happened`. Without any, it is `first`."""
    if happened is None:
        return carry_after(carries, len(start) - 1)
    time = len(start) - 1 - happened[::-1].argmax(0)
    return select(happened.any(0), carry_after(carries, time), first)


def check_single(policy: Policy, user: str) -> None:
    """Refuse what is no policy, or a batch of them as `vmap` returns. `user` is who needs one."""
    if not isinstance(policy, Policy):
        raise ValueError(
            f"{user} needs a policy, such as out.policy or load_policy(folder), "
            f"not {type(policy).__name__}."
        )
    if runs := _runs(policy):
        raise ValueError(
            f"{user} needs one policy, but this is a batch of policies of shape {runs}. Take one "
            "out with jax.tree.map(lambda x: x[0], policy)."
        )


def _runs(policy: Policy) -> tuple[int, ...]:
    """The leading axes that `vmap` has added."""
    single = _fresh_params.eval_shape(jax.tree.map(lambda _: None, policy))
    found, expected = (np.shape(jax.tree.leaves(x)[0]) for x in (policy.params, single))
    return found[: len(found) - len(expected)]


@jax.jit  # so that each model is traced once
def _fresh_params(policy: Policy) -> PyTree:
    return policy.model.init(jax.random.key(0), {"init_std": jnp.ones(())})


@jax.jit(static_argnames="role")
def _for_one(policy: Policy, role: str, obs: PyTree, carry: PyTree, mask: Array | None) -> PyTree:
    """One observation as a sequence of one step in a batch of one."""
    check_single(policy, "Acting or valuing")
    obs, mask, start = add_axis(add_axis((obs, mask, jnp.array(False))))
    if role == "actor":
        result, carry = policy.dists(obs, add_axis(carry), start, mask)
    else:
        result, carries = policy.values(obs, add_axis(carry), start)
        carry = carry_after(carries, 0)
    return take(result, (0, 0)), take(carry, 0)


@jax.jit
def _attention(policy: Policy, obs: PyTree, carry: PyTree) -> Array:
    actor, (obs, start) = policy.model.actor, add_axis(add_axis((obs, jnp.array(False))))
    below = dataclasses.replace(policy.model, actor=dataclasses.replace(actor, memory=None))
    features, _ = policy.replace(model=below)._features("actor", obs, (), start)
    variables, given = {"params": policy.params["actor"]["memory"]}, (main(features), start)
    _, found = actor.memory.apply(variables, add_axis(carry), *given, mutable="intermediates")
    return jnp.stack(found["intermediates"]["weights"])[:, :, 0].mT
