import jax
import jax.numpy as jnp

from purejaxppo import MujocoEnv, TimeStep


class Walk(MujocoEnv):
    xml, substeps, max_episode_steps = "quadruped.xml", 4, 500
    privileged_obs = ("velocity",)  # a real robot cannot sense it, so only the critic sees it

    def reset(self, key):  # the command: m/s forwards, m/s to the left, and rad/s about z
        command = jax.random.uniform(key, (3,), minval=-1) * jnp.array([1.0, 0.4, 1.0])
        return (data := self.initial(), command), TimeStep(self.observe(data, command))

    def step(self, key, state, action):
        last, command = state
        obs = self.observe(data := self.simulate(last, action), command)
        error = jnp.append(obs["velocity"][:2], obs["gyro"][2]) - command
        lift = 0.06 * jnp.maximum(obs["clock"][0] * jnp.array([1, -1, -1, 1]), 0)  # a trot
        terms = {
            "moving": jnp.exp(-(error[:2] @ error[:2]) / 0.1),
            "turning": 0.5 * jnp.exp(-(error[2] ** 2) / 0.2),
            "stepping": 0.5 * jnp.exp(-jnp.sum((data.site_xpos[1:, 2] - 0.02 - lift) ** 2) / 0.002),
            "posture": -5 * jnp.sum(obs["up"][:2] ** 2) - 0.1 * jnp.sum(obs["angles"] ** 2),
            "jerk": -0.05 * jnp.sum((data.ctrl - last.ctrl) ** 2),
        }
        reward, fell = sum(terms.values()), (obs["up"][2] < 0.7) | (data.qpos[2] < 0.16)
        return (data, command), TimeStep(obs, reward=reward, terminated=fell, info=terms)

    def observe(self, data, command):
        sensors = {name: self.sensor(data, name) for name in ("gyro", "up", "velocity")}
        clock = jnp.sin(4 * jnp.pi * data.time + jnp.array([0, jnp.pi / 2]))
        joints = {"angles": data.qpos[7:], "speeds": data.qvel[6:], "ctrl": data.ctrl}
        return sensors | joints | {"clock": clock, "command": command}
