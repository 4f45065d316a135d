"""JaxMARL's environments. All agents share one policy, so what they see and do is padded alike."""

import dataclasses
import functools
import inspect
import sys
from typing import Any, Self
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.parameters import changed, with_parameters
from purejaxppo.envs.suites.built import Built, scalars
from purejaxppo.types import Array, PyTree, TimeStep

# It prints, and sets both streams back to the process's first, which would mute a notebook.
with mock.patch.multiple(sys, stdout=None, __stdout__=None, stderr=sys.stderr):
    import jaxmarl

# By the start of their names. STORM's observations are not by agent, MABrax is deprecated and
# replays its first state, and the others need more than a name.
_MABRAX = ("ant_", "halfcheetah_", "hopper_", "humanoid_", "walker2d_")
_LEFT_OUT = ("storm", *_MABRAX, "JaxRobotarium", "LearnedPolicy")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class JaxMarlEnv(Built):
    reward_shaping: Any = 0.0  # the weight of Overcooked's `shaped_reward` in each agent's reward

    limit_parameter = "max_steps"
    privileged_obs = ("world_state",)

    @property
    def max_episode_steps(self) -> int | None:
        return getattr(self.env, "max_steps", None)

    @property
    def parameters(self) -> dict[str, Any]:
        kind = type(self.env).__module__
        if ".switch_riddle." in kind:  # its last day is a rule of the game, and no time limit
            return {}
        shaping = {"reward_shaping": self.reward_shaping} if ".overcooked" in kind else {}
        return super().parameters | shaping

    @property
    def structural(self) -> set[str]:
        return super().structural - {"reward_shaping"}

    @property
    def eval_parameters(self) -> dict[str, Any]:
        return {name: 0.0 for name in self.parameters if name == "reward_shaping"}

    def replace(self, **parameters: Any) -> Self:
        shaping = parameters.pop("reward_shaping", self.reward_shaping)
        limited = super().replace(**parameters) if parameters else self
        return dataclasses.replace(limited, reward_shaping=shaping)

    @property
    def num_agents(self) -> int:
        return len(self.env.agents)

    @functools.cached_property
    def _spaces(self) -> list[Any]:
        return [self.env.action_space(agent) for agent in self.env.agents]

    @functools.cached_property
    def action_space(self) -> Any:
        if all(hasattr(space, "n") for space in self._spaces):
            return gymnasium.spaces.Discrete(max(int(space.n) for space in self._spaces))
        if not all(hasattr(space, "low") for space in self._spaces):
            raise ValueError(f"The agents of {self.name} must all have a Discrete, or all a Box.")
        widest = max(self._spaces, key=lambda space: space.shape)
        low, high = (np.full(widest.shape, x, np.float32) for x in (widest.low, widest.high))
        return gymnasium.spaces.Box(low, high)

    def limited(self, limit: int) -> Any:
        if "_env" in vars(self.env):  # SMAX with scripted enemies
            return changed(self.env, _env=changed(self.env._env, max_steps=limit))
        return super().limited(limit)

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        obs, state = self.env.reset(jax.random.key_data(key))
        return state, self._seen(obs, state)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        key, agents = jax.random.key_data(key), self.env.agents
        actions = {
            agent: own[: space.shape[0]] if own.ndim else own
            for agent, own, space in zip(agents, action, self._spaces, strict=True)
        }
        obs, after, rewards, dones, info = self.env.step_env(key, state, actions)
        lifted = self.unlimited.step_env(key, state, actions)[3]
        reward = self._by_agent(rewards)
        if "shaped_reward" in info:
            shaped = self._by_agent(info["shaped_reward"])
            reward, info = (
                reward + self.reward_shaping * shaped,
                info | {"shaped_reward": shaped.mean()},
            )
        return after, self._seen(obs, after).replace(
            reward=reward,
            terminated=lifted["__all__"],
            truncated=dones["__all__"] & ~lifted["__all__"],
            active=~jnp.stack([lifted[agent] for agent in agents]),
            info=scalars(info),
        )

    def _by_agent(self, values: dict[str, Array]) -> Array:
        return jnp.stack([jnp.squeeze(values[agent]) for agent in self.env.agents])

    def _seen(self, obs: dict[str, Array], state: PyTree) -> TimeStep:
        own = [obs[agent] for agent in self.env.agents]
        world = obs.get("world_state", jnp.concatenate([x.ravel() for x in own]))
        if len({x.shape for x in own}) > 1:
            own = [jnp.pad(x.ravel(), (0, max(y.size for y in own) - x.size)) for x in own]
        seen = {
            "obs": jnp.stack(own),
            "agent": jnp.eye(self.num_agents, dtype=bool),
            "world_state": jnp.broadcast_to(world, (self.num_agents, *world.shape)),
        }
        return TimeStep(seen, action_mask=self._mask(state))

    def _mask(self, state: PyTree) -> Array | None:
        if not hasattr(self.action_space, "n"):
            return None
        try:
            legal = getattr(self.env, "get_legal_moves", self.env.get_avail_actions)(state)
            rows = [legal[agent] for agent in self.env.agents]
        except NotImplementedError:
            rows = []
        sizes = [int(space.n) for space in self._spaces]
        if list(map(len, rows)) != sizes:  # JaxNav's is for its Box, whatever the actions are
            if len(set(sizes)) == 1:
                return None
            rows = [jnp.ones(size, bool) for size in sizes]
        return jnp.stack([jnp.pad(x, (0, self.action_space.n - len(x))) for x in rows])


def names() -> list[str]:
    return [name for name in jaxmarl.registered_envs if not name.startswith(_LEFT_OUT)]


def make(name: str, parameters: dict[str, Any]) -> JaxMarlEnv:
    ours = {k: v for k, v in parameters.items() if k == "reward_shaping"}
    parameters = {k: v for k, v in parameters.items() if k not in ours}
    made = JaxMarlEnv.named(f"jaxmarl/{name}", functools.partial(jaxmarl.make, name), parameters)
    # Its constructors take any keyword, and drop those that they do not know.
    kinds = type(getattr(made.env, "_env", made.env)).__mro__[:-1] + type(made.env).__mro__[:-1]
    known = {*vars(made.env), *(x for kind in kinds for x in inspect.signature(kind).parameters)}
    for parameter in parameters.keys() - known:
        raise unknown_name("environment parameter", parameter, known)
    return with_parameters(made, ours)


def adapt(env: Any) -> JaxMarlEnv:
    if not isinstance(env, jaxmarl.environments.MultiAgentEnv):
        raise ValueError("Give JaxMARL's environment without wrappers: the loop does their work.")
    return JaxMarlEnv(env, type(env).__name__, {})
