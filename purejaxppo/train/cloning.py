"""`clone`: a policy from demonstrations, for PPO to go on from."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from purejaxppo.config.config import Config
from purejaxppo.config.mappings import as_config
from purejaxppo.config.validators import COUNT, POSITIVE, optional
from purejaxppo.maths.distributions import Beta, Gaussian, Mixed, SquashedGaussian
from purejaxppo.maths.statistics import masked_mean
from purejaxppo.networks.model import Agent
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive, streams
from purejaxppo.train import demonstrations
from purejaxppo.train.build import any_learner
from purejaxppo.train.collectors.actor import initial_carry
from purejaxppo.train.demonstrations import Demonstrations
from purejaxppo.trees import select
from purejaxppo.types import Array, PyTree

_ROUND, _MOST_ROUNDS = 100, 1000  # gradient steps between looks at the held-out part
_PATIENCE, _GAIN = 8, 0.01  # rounds in which its loss may fail to fall by such a share
_LR, _SLOWING = 3e-3, 0.8  # the rate, and its factor after each such round
_MINIBATCH, _LEAST_SEQUENCES = 256, 8
_DOUBT = 0.005  # about the chance that is left to the choices that were not shown
_INSIDE = 0.99  # of the unit scale, where tanh is not yet flat


class _Fit(NamedTuple):
    params: PyTree
    opt_state: PyTree
    best: PyTree
    best_loss: Array
    lr: Array
    idle: Array  # rounds without a gain
    rounds: Array


def clone(
    cfg: Config | Mapping[str, Any],
    obs: Any,
    actions: Any,
    key: Array,
    *,
    env: Any = None,
    agent: Agent | None = None,
    start: Any = None,
    action_mask: Any = None,
    std: float = 0.2,
    steps: int | None = None,
) -> Policy:
    """An actor and its statistics, fitted to demonstrations, for `init_policy`.

    It minimises KL(target‖policy). The target is the action that was shown with a little doubt
    around it, since PPO cannot learn on from a policy that is certain.

    Args:
        cfg: it names the environment and shapes the networks. Its settings of PPO play no part.
        obs: [N, ...], or a dict of such arrays, as the environment gives them through its wrappers.
        actions: [N, ...] in the environment's own units and structure.
        key: for the first weights and the minibatches.
        env: an environment object, in place of `cfg.env`.
        agent: users' own networks.
        start: [N], true at each episode's first step. A memory needs it.
        action_mask: [N, choices], the legal actions, unless `obs` has them.
        std: the doubt around a Box's action, on the unit scale. The policy keeps at least this.
        steps: gradient steps to take, rounded up to a multiple of 100. By default it stops once a
            held-out tenth does not improve.
    """
    plain = as_config(cfg).replace(extensions=(), randomize=None, kernels="xla", num_devices=1)
    learner, (init_key, fit_key) = any_learner(plain, env=env, agent=agent), streams(as_key(key), 2)
    if learner.model.agents > 1:
        raise ValueError("clone fits one policy, and share_agents=False has one for each agent.")
    std, steps = POSITIVE.apply("std", std), optional(COUNT).apply("steps", steps)
    policy = jax.jit(lambda key: learner.policy(learner.init(key)))(init_key)
    with jax.ensure_compile_time_eval():  # so that plain data is also checked inside a user's jit
        plain_bounds = policy.replace(bounds=learner.task.bounds({}))
        shown = demonstrations.checked(plain_bounds, obs, actions, action_mask)
        fitted, held_out = demonstrations.parted(
            shown, start, policy.model.actor.memory is not None
        )
    policy = policy.replace(
        origin=policy.origin._replace(masked=policy.origin.masked or shown.action_mask is not None)
    )
    rounds = steps and -(-steps // _ROUND)
    return _fitted(policy, fitted, held_out, fit_key, std, rounds).only("actor")


@jax.jit(static_argnames="rounds")
def _fitted(
    policy: Policy,
    data: Demonstrations,
    held_out: Demonstrations,
    key: Array,
    std: float,
    rounds: int | None,
) -> Policy:
    if moments := policy.obs_moments:
        moments = moments | policy.model.actor_view.updated(moments, data.obs, data.counts)
    policy, (length, rows) = policy.replace(obs_moments=moments), data.counts.shape
    loss = functools.partial(_loss, policy, std)
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())

    def step(fit: _Fit, chosen: Array) -> tuple[_Fit, None]:
        grads = jax.grad(loss)(fit.params, jax.tree.map(lambda x: x[:, chosen], data))
        change, state = adam.update(grads, fit.opt_state)
        params = jax.tree.map(lambda x, change: x - fit.lr * change, fit.params, change)
        return fit._replace(params=params, opt_state=state), None

    def one_round(fit: _Fit) -> _Fit:
        shape = _ROUND, max(_MINIBATCH // length, _LEAST_SEQUENCES)
        fit, _ = jax.lax.scan(
            step, fit, jax.random.randint(derive(key, fit.rounds), shape, 0, rows)
        )
        now = loss(fit.params, held_out)
        gained, is_best = now < (1 - _GAIN) * fit.best_loss, (now < fit.best_loss) | bool(rounds)
        return fit._replace(
            best=select(is_best, fit.params, fit.best),
            best_loss=jnp.fmin(now, fit.best_loss),
            lr=fit.lr * (1 if rounds else jnp.where(gained, 1, _SLOWING)),
            idle=(fit.idle + 1) * ~gained,
            rounds=fit.rounds + 1,
        )

    def goes_on(fit: _Fit) -> Array:
        return (fit.rounds < (rounds or _MOST_ROUNDS)) & ((fit.idle < _PATIENCE) | bool(rounds))

    first = policy.params["actor"]
    counters = jnp.float32(jnp.inf), jnp.float32(_LR), jnp.int32(0), jnp.int32(0)
    last = jax.lax.while_loop(goes_on, one_round, _Fit(first, adam.init(first), first, *counters))
    return policy.with_actor(last.best, moments)


def _loss(policy: Policy, std: float, actor: PyTree, data: Demonstrations) -> Array:
    carry = initial_carry(policy, data.counts.shape[1])["actor"]
    policy, never = policy.with_actor(actor, policy.obs_moments), jnp.zeros_like(data.counts)
    dist, _ = policy.dists(data.obs, carry, never, data.action_mask)
    return masked_mean(_target(policy, data, std).kl(dist), data.counts)


def _target(policy: Policy, data: Demonstrations, std: float) -> Any:
    box, discrete = policy.model.actions.box, policy.model.actions.discrete
    halves: list[Any] = []
    if box and (unit := data.unit) is not None:
        log_std = jnp.full_like(unit, jnp.log(std))
        if box.family == "beta":  # with both parameters at 1, its deviation is 1/√3
            halves.append(Beta(*jnp.ones((2, *unit.shape))).moved(unit, std * np.sqrt(3)))
        elif box.family == "tanh":
            halves.append(SquashedGaussian(jnp.arctanh(unit.clip(-_INSIDE, _INSIDE)), log_std))
        else:
            halves.append(Gaussian(unit, log_std))
    if discrete and data.chosen is not None:
        others = np.log(_DOUBT / np.repeat(discrete.sizes, discrete.sizes))
        logits = jnp.where(data.chosen, 0, others).astype(jnp.float32)
        halves.append(discrete.distribution(logits, data.action_mask))
    return Mixed(*halves) if len(halves) == 2 else halves[0]
