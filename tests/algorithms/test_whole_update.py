"""Whole updates against a plain, slow PPO written here, so that no trick changes the mathematics.

The plain version shares no code with the package. It takes only the rollout's raw experience and
the order of the samples.
"""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purejaxppo import make_learner
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.speed.shuffle import permutations
from tests.helpers import KEY, assert_close, distance, small
from tests.toys import SPACES, Walk


class PlainPPO:
    def __init__(self, cfg, params):
        self.cfg, self.params = cfg, params
        self.adam = {role: (0, 0 * flat(own), 0 * flat(own)) for role, own in params.items()}
        self.seen_obs, self.seen_returns, self.running = [], [], np.zeros(cfg.num_envs)
        self.target_sums = np.zeros(3)  # decayed count, sum and sum of squares
        self.obs_mean, self.obs_var, self.value_mean, self.value_std = 0.0, 1.0, 0.0, 1.0
        self.updates, self.adaptive_lr, self.held_back = 0, cfg.lr, 1.0
        self.advantage_sums = np.zeros(2)  # decayed count and sum of variances

    def network(self, params, obs):
        x = obs
        if self.cfg.normalize_obs:
            x = (x - self.obs_mean) / np.sqrt(self.obs_var + 1e-8)
            x = jnp.clip(x, -self.cfg.obs_clip, self.cfg.obs_clip)
        for layer in params["torso"].values():
            x = jnp.tanh(x @ layer["kernel"] + layer["bias"])
        return x @ params["head"]["kernel"] + params["head"]["bias"]

    def dist(self, params, obs):
        output = self.network(params["actor"], obs)
        if "log_std" in params["actor"]:
            std = jnp.broadcast_to(jnp.exp(params["actor"]["log_std"]), output.shape)
            return distrax.Independent(distrax.Normal(output, std), 1)
        return distrax.Categorical(logits=output)

    def critic(self, params, obs):
        return self.network(params["critic"], obs)[..., 0]

    def scaled_rewards(self, r):
        if not self.cfg.normalize_reward:
            return r.reward * self.cfg.reward_scale
        for t in range(self.cfg.num_steps):
            self.running = self.cfg.gamma * self.running + r.reward[t]
            self.seen_returns += list(self.running[r.valid[t]])
            self.running = np.where(r.terminated[t] | r.truncated[t], 0, self.running)
        return r.reward / np.std(self.seen_returns) * self.cfg.reward_scale

    def estimate(self, r, reward, old_log_prob):
        cfg = self.cfg
        output = np.array(self.critic(self.params, r.obs))
        value = self.value_mean + self.value_std * output
        after = self.value_mean + self.value_std * np.array(self.critic(self.params, r.next_obs))
        rho = np.exp(self.dist(self.params, r.obs).log_prob(r.action) - old_log_prob)
        weight = np.minimum(1, rho) if cfg.advantage == "vtrace" else np.ones_like(rho)
        advantage, target = np.zeros_like(value), value.copy()
        for n in range(cfg.num_envs):
            for t in reversed(range(cfg.num_steps)):
                last = t == cfg.num_steps - 1
                if not r.valid[t, n]:
                    continue
                if r.terminated[t, n] or (last and not cfg.bootstrap_tail):
                    future = 0
                elif r.truncated[t, n] or last:
                    future = after[t, n]
                else:
                    future = cfg.gae_lambda * target[t + 1, n] + (1 - cfg.gae_lambda) * after[t, n]
                advantage[t, n] = reward[t, n] + cfg.gamma * future - value[t, n]
                target[t, n] += weight[t, n] * advantage[t, n]
        if cfg.normalize_advantages == "batch":
            advantage = (advantage - advantage[r.valid].mean()) / advantage[r.valid].std()
        if cfg.normalize_advantages == "running":
            advantage = advantage - advantage[r.valid].mean()
            sums = [1, advantage[r.valid].var()]
            count, squares = self.advantage_sums = 0.99 * self.advantage_sums + sums
            advantage /= max(advantage[r.valid].std(), np.sqrt(squares / count))
        return output, advantage, target

    def now(self, name):
        first, final = getattr(self.cfg, name), getattr(self.cfg, f"final_{name}")
        ends = first, first if final is None else final
        return np.interp(self.updates, (0, self.cfg.num_updates), ends)

    def loss(self, params, old, obs, action, old_output, advantage, target):
        cfg, dist, old = self.cfg, self.dist(params, obs), self.dist(old, obs)
        if cfg.normalize_advantages == "minibatch":
            advantage = (advantage - advantage.mean()) / advantage.std()
        ratio = jnp.exp(dist.log_prob(action) - old.log_prob(action))
        clip_eps, ent_coef = self.now("clip_eps"), self.now("ent_coef")
        clipped = jnp.clip(ratio, 1 - clip_eps, 1 + clip_eps)
        output = self.critic(params, obs)
        error = (output - target) ** 2
        if cfg.value_clip:
            held = old_output + jnp.clip(output - old_output, -cfg.value_clip, cfg.value_clip)
            error = jnp.maximum(error, (held - target) ** 2)
        m = {
            "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage).mean(),
            "value_loss": 0.5 * error.mean(),
            "entropy": dist.entropy().mean(),
            "approx_kl": (ratio - 1 - jnp.log(ratio)).mean(),
            "clip_fraction": (jnp.abs(ratio - 1) > clip_eps).mean(),
            "kl": old.kl_divergence(dist).mean(),
        }
        l2 = (cfg.critic_l2 or 0) * (flat(params["critic"]) ** 2).sum()
        return m["policy_loss"] + cfg.vf_coef * m["value_loss"] - ent_coef * m["entropy"] + l2, m

    def descend(self, grads, kl):
        cfg = self.cfg
        left, lr = 1 - self.updates / cfg.num_updates, cfg.lr * self.held_back
        rates = {"actor": lr * left, "critic": (cfg.critic_lr or lr) * left}
        if cfg.adaptive_kl:
            if kl > 2 * cfg.adaptive_kl:
                self.adaptive_lr = max(1e-5, self.adaptive_lr / 1.5)
            elif 1e-7 < kl < cfg.adaptive_kl / 2:
                self.adaptive_lr = min(1e-2, self.adaptive_lr * 1.5)
            rates = dict.fromkeys(rates, self.adaptive_lr)
        params = {}
        for role, (count, m, v) in self.adam.items():
            norm = np.linalg.norm(flat(grads[role] if cfg.critic_lr else grads))
            g = flat(grads[role]) * min(1, cfg.max_grad_norm / norm)
            count, m, v = self.adam[role] = count + 1, 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            step = m / (1 - 0.9**count) / (np.sqrt(v / (1 - 0.999**count)) + cfg.adam_eps)
            old, unravel = jax.flatten_util.ravel_pytree(self.params[role])
            params[role] = unravel(old - rates[role] * step)
        self.params = params

    def update(self, r, orders):
        cfg, old, records, sizes = self.cfg, self.params, [], []
        old_log_prob = self.dist(old, r.obs).log_prob(r.action)
        reward = self.scaled_rewards(r)
        output, advantage, target = self.estimate(r, reward, old_log_prob)
        error = target - self.value_mean - self.value_std * output
        explained = 1 - error[r.valid].var() / target[r.valid].var()
        if cfg.normalize_value:
            sums = [(target[r.valid].astype(float) ** power).sum() for power in range(3)]
            count, total, squares = self.target_sums = 0.99 * self.target_sums + sums
            self.value_mean = total / count
            self.value_std = np.sqrt(squares / count - self.value_mean**2)

        for epoch, order in enumerate(orders):
            if epoch and cfg.recompute_advantages:
                output, advantage, target = self.estimate(r, reward, old_log_prob)
            columns = (
                r.obs,
                r.action,
                output,
                advantage,
                (target - self.value_mean) / self.value_std,
            )
            for index in np.split(order, cfg.num_minibatches):
                index = np.divmod(index[r.valid.ravel()[index]], cfg.num_envs)
                minibatch = [x[index] for x in columns]
                grads, m = jax.grad(self.loss, has_aux=True)(self.params, old, *minibatch)
                self.descend(grads, m.pop("kl"))
                m |= {f"{role}_grad_norm": np.linalg.norm(flat(grads[role])) for role in self.adam}
                records.append(m | {"grad_norm": np.linalg.norm(flat(grads))})
                sizes.append(len(index[0]))

        self.seen_obs += list(r.obs[r.valid])
        self.obs_mean, self.obs_var = np.mean(self.seen_obs, 0), np.var(self.seen_obs, 0)
        self.updates += 1
        means = {k: np.average([m[k] for m in records], weights=sizes) for k in records[0]}
        if cfg.kl_limit:
            change = np.clip(np.sqrt(cfg.kl_limit / means["approx_kl"]), 0.5, 1.25)
            self.held_back = min(1, self.held_back * change)
        return means | {"explained_variance": explained}


def flat(tree):
    return jax.flatten_util.ravel_pytree(tree)[0]


CASES = {
    "defaults": ("discrete", 0.0, {"normalize_obs": True, "normalize_reward": True, "obs_clip": 2}),
    "clipped values": ("box", 0.0, {"value_clip": 0.05, "ent_coef": 0.05, "reward_scale": 3}),
    "faults": ("discrete", 0.1, {"normalize_obs": True, "normalize_reward": True, "ent_coef": 0.1}),
    "vtrace": (
        "box",
        0.0,
        {"advantage": "vtrace", "recompute_advantages": True, "normalize_advantages": "batch"},
    ),
    "schedules and limits": (
        "box",
        0.1,
        {"normalize_advantages": "running", "kl_limit": 1e-3, "noise_correlation": 0.9}
        | {"final_clip_eps": 0.0, "ent_coef": 0.05, "final_ent_coef": 0.0},
    ),
    "own critic": (
        "discrete",
        0.0,
        {"critic_lr": 0.03, "critic_l2": 0.01, "normalize_value": True, "value_clip": 0.1},
    ),
    "adaptive": (
        "box",
        0.0,
        {"adaptive_kl": 0.002, "lr": 3e-3, "bootstrap_tail": False, "normalize_advantages": None},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_two_updates_match_the_plain_version(case):
    space, faults, settings = CASES[case]
    sizes = {"num_envs": 6, "num_steps": 24, "hidden": (16, 12), "lr": 0.02, "clip_eps": 0.1}
    cfg = small(3, **sizes | settings, adam_eps=1e-3)
    learner = make_learner(cfg, env=Walk(faults=faults, action_space=SPACES[space]))
    collect, update = jax.jit(learner.collect), jax.jit(learner.update)
    state = first = jax.jit(learner.init)(KEY)
    plain = PlainPPO(cfg, state.params)

    for _ in range(2):
        state, rollout = collect(state)
        orders = permutations(derive(derive(as_key(state.key), 1), 0), cfg.update_epochs, 144)
        expected = plain.update(jax.tree.map(np.asarray, rollout), np.asarray(orders))
        state, metrics = update(state, rollout)

        assert_close(state.params, plain.params, atol=1e-4)
        assert_close({name: getattr(metrics, name) for name in expected}, expected, 1e-4, 1e-3)
        ended = rollout.valid & (rollout.terminated | rollout.truncated)
        assert_close(metrics.terminated_fraction, rollout.terminated[ended].mean())
        assert_close(metrics.truncated_fraction, rollout.truncated[ended].mean())
        if space == "box":
            saturated = np.abs(rollout.action[rollout.valid]) >= 0.99
            assert_close(metrics.action_saturation, saturated.mean())
        assert rollout.truncated.any()
        assert rollout.valid.all() == (faults == 0)
    assert distance(state.params, first.params) > 0.01
