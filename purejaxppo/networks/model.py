"""`Model`: the structure of an actor and its critic, without any numbers."""

import dataclasses
import inspect
import math
from collections.abc import Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from purejaxppo.config.config import Config
from purejaxppo.envs.actions import Actions, MixedActions
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.attention import Transformer
from purejaxppo.networks.layers import Dense
from purejaxppo.networks.network import Network, Torso, as_linen
from purejaxppo.networks.observations import View
from purejaxppo.networks.recurrent import Memory
from purejaxppo.networks.sequences import check_sequence
from purejaxppo.speed.keys import split, streams
from purejaxppo.speed.orthogonal import orthogonal_matrices
from purejaxppo.types import Array, PyTree, Scalars

_GAINS = {"torso": math.sqrt(2), "memory": 1.0, "head_hidden": math.sqrt(2)}
# A small last layer starts the policy near uniform, whatever the observations.
_HEAD_GAINS = {"actor": 0.01, "critic": 1.0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent:
    """Users' own Flax modules, in linen or NNX. Any may be left to the default.

    Each is written for one observation, which it gets as standardised floats. The actor returns
    the parameters of the action distribution, and the critic one number. A recurrent module
    follows Flax's cells: it has `initialize_carry(key, input_shape)`, and maps `(carry, obs)` to
    `(carry, output)`. It may add `sequence(carry, obs, start)`, which gives those of every step of
    a sequence at once, for learning. In place of an NNX module, a class or a function that takes
    `rngs` gives each seed its own first weights.

    A `torso` returns features, for the built-in memory and heads. Each network that is not given
    here has its own copy of it, and under `share_torso` there is one for both.
    """

    actor: Any = None
    critic: Any = None
    torso: Any = None

    def __post_init__(self) -> None:
        if len(self.given) == 3:
            raise ValueError("Agent's torso would do nothing: actor and critic are whole networks.")
        for role, module in self.given.items():
            if not isinstance(module, nn.Module):
                from purejaxppo.networks.nnx import is_nnx

                if is_nnx(module):
                    continue
                raise ValueError(
                    f"Agent's {role} must be a Flax linen module, an NNX one, or a function from "
                    f"`rngs` to an NNX one, not {module!r}."
                )
            if method := getattr(module, "initialize_carry", None):
                try:
                    inspect.signature(method).bind("key", "input_shape")
                except TypeError:
                    raise ValueError(
                        f"{type(module).__name__}.initialize_carry must take (key, input_shape)."
                    ) from None

    @property
    def given(self) -> dict[str, Any]:
        """The modules that it has, by name."""
        return {name: module for name, module in vars(self).items() if module is not None}


@dataclasses.dataclass(frozen=True)
class Model:
    """The networks, what each sees, and the actions that the actor chooses among."""

    actor: Network
    critic: Network  # only a head, if `shared`
    actor_view: View
    critic_view: View
    actions: Actions
    shared: bool

    @classmethod
    def build(
        cls, cfg: Config, agent: Agent, whole: View, actions: Actions, num_agents: int = 1
    ) -> Self:
        """From the settings, any modules of the user's, and the whole observation."""
        if actions.box:
            box = dataclasses.replace(
                actions.box, family=cfg.action_dist, state_dependent_std=cfg.state_dependent_std
            )
            actions = (
                dataclasses.replace(actions, box=box) if isinstance(actions, MixedActions) else box
            )
        actor_view = whole.only("actor_obs", cfg.actor_obs)
        critic_keys = cfg.critic_obs or (cfg.actor_obs if cfg.share_torso else None)

        networks = _networks(cfg, agent, actions.num_outputs)
        critic_view = whole.only("critic_obs", critic_keys)
        model = cls(*networks, actor_view, critic_view, actions, cfg.share_torso)
        return model.for_agents(1 if cfg.share_agents else num_agents)

    def for_agents(self, count: int) -> Self:
        """The same networks, with parameters for so many agents."""
        actor, critic = (dataclasses.replace(x, agents=count) for x in (self.actor, self.critic))
        return dataclasses.replace(self, actor=actor, critic=critic)

    @property
    def agents(self) -> int:
        """How many have parameters of their own."""
        return self.actor.agents

    def settings(self) -> dict[str, Any]:
        """The inverse of `build`: the settings that decided these networks."""
        found: dict[str, Any] = {"share_torso": self.shared, "share_agents": self.agents == 1}
        if box := self.actions.box:
            found |= {"action_dist": box.family, "state_dependent_std": box.state_dependent_std}
        for role in ("actor", "critic"):
            view = self.body(role)[2]
            found |= {f"{role}_obs": view.names if view.is_dict else None} | self.layers_of(role)
        if self.shared:
            actor, critic = (self.layers_of(role)["head_hidden"] for role in ("actor", "critic"))
            found |= {"head_hidden": actor, "critic_hidden": None if critic == actor else critic}
        return found

    def layers_of(self, role: str) -> dict[str, Any]:
        """Our own parts of one network, by the settings that decide them."""
        (owner, body, _), head = self.body(role), getattr(self, role).head_hidden
        if body.is_own:
            return {}
        torso, memory = None if body.own else body.torso, body.memory
        found: dict[str, Any] = {}
        if torso:
            found["hidden" if owner == "actor" else "critic_hidden"] = torso.hidden
            found["torso"] = "cnn" if torso.convolve else "mlp"
        if dense := torso or head:
            found |= {"activation": dense.activation, "layer_norm": dense.layer_norm}
        found |= {"head_hidden": head.hidden if head else (), "rnn": memory and memory.kind}
        if isinstance(memory, Transformer):
            found |= {"attention_window": memory.window, "attention_heads": memory.heads}
        return found | ({"rnn_size": memory.size, "rnn_layers": memory.layers} if memory else {})

    @property
    def own_parts(self) -> list[str]:
        """The names of the modules that `Agent` gave."""
        networks = {"actor": self.actor, "critic": self.critic}
        whole = [role for role, network in networks.items() if network.is_own]
        return whole + ["torso"] * any(x.own and not x.is_own for x in networks.values())

    @property
    def recurrent(self) -> bool:
        return self.actor.memory is not None or self.critic.memory is not None

    @property
    def has_std(self) -> bool:
        return bool(self.actions.box and self.actions.box.has_std)

    def body(self, role: str) -> tuple[str, Network, View]:
        """Whose torso and memory give the features of `role`, that network, and what it sees."""
        if role == "actor" or self.shared:
            return "actor", self.actor, self.actor_view
        return "critic", self.critic, self.critic_view

    def init(self, key: Array, settings: Scalars, bounds: tuple | None = None) -> PyTree:
        """The first parameters. With `bounds`, a Gaussian's mean starts inside them."""
        if self.agents > 1:
            one = self.for_agents(1)
            return jax.lax.map(lambda x: one.init(x, settings, bounds), split(key, (self.agents,)))
        actor_key, critic_key, kernel_key = streams(key, 3)
        actor, features, outputs = self.actor.init(actor_key, self._example("actor"))
        seen = features if self.shared else self._example("critic")
        critic, _, value = self.critic.init(critic_key, seen)
        _check_output("actor", outputs, self.actions.num_outputs)
        _check_output("critic", value, 1)
        if (box := self.actions.box) and box.has_std:
            above_floor = jnp.maximum(settings["init_std"] - settings.get("min_std", 0.0), 1e-6)
            actor["log_std"] = jnp.full(box.size, jnp.log(above_floor), jnp.float32)
            if bounds and not box.bounded and not self.actor.is_own:
                bias = actor["head"]["bias"].at[: box.size]
                actor["head"]["bias"] = bias.set(box.first_mean(*bounds))
        return self._initialized(kernel_key, {"actor": actor, "critic": critic})

    def _initialized(self, key: Array, params: PyTree) -> PyTree:
        flat = traverse_util.flatten_dict(params, keep_empty_nodes=True)
        ours = (path for path in flat if path[1] not in getattr(self, path[0]).own)
        paths = sorted(path for path in ours if path[-1] == "kernel")
        shapes = [(math.prod(flat[path].shape[:-1]), flat[path].shape[-1]) for path in paths]
        for path, matrix in zip(paths, orthogonal_matrices(key, shapes), strict=True):
            gain = _HEAD_GAINS[path[0]] if path[1] == "head" else _GAINS[path[1]]
            flat[path] = gain * matrix.reshape(flat[path].shape)
        return traverse_util.unflatten_dict(flat)

    def check_sequences(self) -> None:
        """Raises if a user's `sequence` method disagrees with the module's single steps."""
        for role in ("actor", "critic"):
            if (network := getattr(self, role)).has_sequence:
                check_sequence(role, network, self._example(role))

    def initial_carry(self) -> dict[str, PyTree]:
        roles = ("actor", "critic")
        return {role: self.body(role)[1].initial_carry(self._example(role)) for role in roles}

    def initial_moments(self) -> dict[str, Moments]:
        return self.view.initial_moments()

    @property
    def view(self) -> View:
        """What either network sees."""
        return self.actor_view.joined(self.critic_view)

    def _example(self, role: str) -> PyTree:
        view = self.body(role)[2]
        return view.inputs(view.example(), {}, None)


def _networks(cfg: Config, agent: Agent, num_outputs: int) -> tuple[Network, Network]:
    """The actor and the critic."""
    own_torso = None if agent.torso is None else as_linen(agent.torso)
    if hasattr(own_torso, "initialize_carry"):
        raise ValueError(
            "Agent's torso sees one step, and cannot have initialize_carry. Set rnn for a memory "
            "above it, or give a recurrent module as the actor or the critic."
        )
    memory: Any = Memory(cfg.rnn, cfg.rnn_size, cfg.rnn_layers) if cfg.rnn else None
    if cfg.rnn == "transformer":
        memory = Transformer(
            cfg.rnn_size, cfg.rnn_layers, cfg.attention_window, cfg.attention_heads
        )

    def layers(hidden: Sequence[int], convolve: bool = False) -> Torso:
        return Torso(tuple(hidden), cfg.activation, cfg.layer_norm, convolve)

    def head(hidden: Sequence[int], outputs: int) -> dict[str, Any]:
        # An accelerator rounds a product's factors by default, and ratios would show that.
        linear = Dense(outputs, precision="highest")
        return {"head_hidden": layers(hidden) if hidden else None, "head": linear}

    def network(module: Any, hidden: Sequence[int], outputs: int) -> Network:
        if module is not None:
            return Network.from_module(module)
        torso = layers(hidden, cfg.torso == "cnn") if own_torso is None else own_torso
        own = () if own_torso is None else ("torso",)
        return Network(torso, memory, **head(cfg.head_hidden, outputs), own=own)

    actor = network(agent.actor, cfg.hidden, num_outputs)
    widths = cfg.hidden if cfg.critic_hidden is None else cfg.critic_hidden
    if not cfg.share_torso:
        return actor, network(agent.critic, widths, 1)
    # Widths that repeat those of our torso describe that torso. Any others are for the head.
    for_head = cfg.critic_hidden is not None and (widths != cfg.hidden or own_torso is not None)
    return actor, Network(**head(widths if for_head else cfg.head_hidden, 1))


def _check_output(role: str, output: Any, size: int) -> None:
    if not isinstance(output, jax.Array) or output.size != size:
        found = f"shape {output.shape}" if isinstance(output, jax.Array) else type(output).__name__
        raise ValueError(
            f"The {role} must return an array of {size} numbers for one observation, not {found}."
        )
