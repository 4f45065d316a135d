"""Small Gymnasium environments with known answers. Worker processes import this, but not JAX."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Clock(gymnasium.Env):
    """It shows the time, and pays `pay` a step. Action 1 ends an episode, if it is `fragile`."""

    observation_space, action_space = spaces.Box(-99, 99, (1,), np.float64), spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, pay=1.0, length=3, fragile=False, diary=None, fault=None, render_mode=None):
        """`diary` is a folder. `fault` is (what, at which step of this simulator's life)."""
        self.pay, self.length, self.fragile, self.fault = pay, length, fragile, fault
        self.steps, self.obs = 0, np.zeros(1)
        self.diary = diary and Path(diary, f"{os.getpid()}-{time.monotonic_ns()}")
        self.note("open")

    def note(self, text):
        if self.diary:
            with self.diary.open("a") as file:
                print(text, file=file)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.note(f"seed {seed}")
        self.obs[0] = self.time = 0
        return self.obs.copy(), {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        self.obs[0] = self.time
        if self.fault and self.steps == self.fault[1]:
            if self.fault[0] == "raise":
                raise RuntimeError("the gripper fell off")
            if self.fault[0] == "die":
                os._exit(9)
            self.obs[0] = np.nan
        terminated, truncated = bool(self.fragile and action), self.time == self.length
        info = {"cost": 0.5 if self.time > 1 else 0, "text": "ignored"}
        if terminated or truncated:
            info["success"] = np.bool_(truncated)
        return self.obs.copy(), self.pay, terminated, truncated, info

    def render(self):
        return np.full((8, 8, 3), 10 * self.time, np.uint8)

    def close(self):
        self.note(f"closed after {self.steps}")


class Quiz(gymnasium.Env):
    """One step, which pays for naming a number that each key shows. The next one up is masked."""

    observation_space = spaces.Dict(
        one=spaces.Discrete(3, start=5),
        many=spaces.MultiDiscrete([3, 2], start=[-1, 0]),
        secret=spaces.Box(0, 3, (1,)),
    )
    action_space, privileged_obs = spaces.Discrete(3, start=1), ("secret",)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(3))
        return self.obs(), {"action_mask": (np.arange(3) != (self.answer + 1) % 3).astype(np.int8)}

    def obs(self):
        secret = np.array([self.answer], np.float32)
        return {"one": self.answer + 5, "many": np.array([self.answer - 1, 1]), "secret": secret}

    def step(self, action):
        assert action - 1 != (self.answer + 1) % 3
        return self.obs(), float(action - 1 == self.answer), False, True, {}


class Echo(gymnasium.Env):
    """It shows the action that it got."""

    observation_space = action_space = spaces.Box(2, 6, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.array([2.0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action.copy(), 0.0, False, False, {"ending": 0}


def falls_off():
    return Clock(fault=("raise", 100))


gymnasium.register("ToyClock-v0", Clock)


def as_in_cleanrl():
    return gymnasium.wrappers.NormalizeReward(
        gymnasium.wrappers.RecordEpisodeStatistics(Clock(pay=50.0))
    )


class Lives(gymnasium.Wrapper):
    """A recorded game of six steps, in which every second one costs a life and ends an episode."""

    def __init__(self):
        super().__init__(gymnasium.wrappers.RecordEpisodeStatistics(Clock(pay=50.0, length=6)))
        self.obs, self.over = None, True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.obs, {})

    def step(self, action):
        self.obs, reward, _, self.over, info = self.env.step(action)
        return self.obs, np.sign(reward), self.obs[0] % 2 == 0, False, info


class Picky(Clock):
    """It reads its options, if there are any."""

    def reset(self, *, seed=None, options=None):
        if options is not None:
            self.pay = options["pay"]
        return super().reset(seed=seed)


class Strict(gymnasium.Env):
    """One of three actions is legal, and it says which in the form that it is asked for."""

    observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(3)

    def __init__(self, form):
        self.form = form
        if form == "method":
            self.action_masks = lambda: [bool(x) for x in self.mask]
        if form == "obs":
            self.observation_space = spaces.Dict(
                x=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3)
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.next()

    def next(self):
        self.mask = np.eye(3, dtype=np.int8)[self.np_random.integers(3)]
        if self.form == "attribute":
            self.action_masks = self.mask
        obs = {"x": np.zeros(1, np.float32), "action_mask": self.mask}
        info = {} if self.form in ("method", "attribute", "obs") else {self.form: self.mask}
        return {name: obs[name] for name in self.observation_space}, info

    def step(self, action):
        assert self.mask[action], "an illegal action"
        obs, info = self.next()
        return obs, 1.0, self.np_random.random() < 0.3, False, info
