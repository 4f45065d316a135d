"""An episode's true score, where wrappers or options scale rewards or cut games into lives.

Training takes the rewards and the endings as they come. Logs and evaluation take whole games.
"""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from purejaxppo.envs.host.layers import each_has, layers
from purejaxppo.free_memory import check_room

# In `info`: the step's true reward; the game's true score so far; and that only a life has ended.
PAID, SO_FAR, GOES_ON = "purejaxppo/paid", "purejaxppo/so_far", "purejaxppo/goes_on"
_A_GAME = 2**18  # bytes, at least
_OURS = "purejaxppo/episode"  # where a recorder that we put in reports
_RECORDERS = ("RecordEpisodeStatistics", "Monitor")  # Gymnasium's, and Stable-Baselines3's
# What ALE and EnvPool keep in `info` for themselves. It means nothing as a sum.
_BOOKKEEPING = ("env_id", "lives", "frame_number", "episode_frame_number", "elapsed_step")

# (reward, terminated, info) -> the same, with the names above in `info`
Reader = Callable[[Any, Any, dict], tuple[Any, Any, dict]]


def _first_to_scale_or_record(env: Any) -> Any:
    """Among the wrappers, from the inside. Up to there, rewards are the task's own."""
    kinds = *_RECORDERS, "NormalizeReward"
    return next((x for x in reversed(layers(env)) if type(x).__name__ in kinds), None)


def recorder_of(env: gymnasium.Env) -> Any:
    """The wrapper that records episodes. One is put under `NormalizeReward` if there is none."""
    found = _first_to_scale_or_record(env)
    if type(found).__name__ == "NormalizeReward":
        found.env = gymnasium.wrappers.RecordEpisodeStatistics(found.env, stats_key=_OURS)
        return found.env
    return found


def recorded_score(recorder: Any, info: Mapping[str, Any]) -> tuple[float | None, bool]:
    """One game's true score so far, if that is known, and whether the recorder saw it end."""
    episode = info.get(getattr(recorder, "_stats_key", "episode"))
    if isinstance(episode, Mapping) and "r" in episode:
        return np.asarray(episode["r"], float).item(), True
    if hasattr(recorder, "rewards"):  # a `Monitor`
        return None, False
    return getattr(recorder, "episode_returns", None), False


def game_of(recorder: Any) -> Any:
    """What is another object once the recorder has been reset."""
    return recorder.rewards if hasattr(recorder, "rewards") else recorder.episode_start_time


class _Tap(VectorWrapper):
    """Gymnasium's recorder for vectors miscounts in the mode SAME_STEP, so we add up ourselves."""

    def step(self, actions: Any) -> tuple:
        obs, reward, *flags, info = self.env.step(actions)
        return obs, reward, *flags, info | {PAID: np.array(reward, float)}


def reader_for(envs: VectorEnv, options: Mapping[str, Any] | None) -> Reader:
    """For a vector environment that is not of our making. `options` are those of `Atari`."""
    if is_ale(envs):
        read: Reader = Atari(envs, options)
    else:
        read = _from_envpool if hasattr(envs.unwrapped, "all_env_ids") else lambda *given: given
    if (above := _first_to_scale_or_record(envs)) and not isinstance(above.env, _Tap):
        above.env = _Tap(above.env)
    core: Any = envs.unwrapped
    if isinstance(core, SyncVectorEnv):  # whose environments are inside `Plain`
        return read
    records = each_has(envs, "episode_returns")
    if each_has(envs, "return_rms") and not records:
        raise ValueError(
            "NormalizeReward in another process hides the true returns. Put "
            "RecordEpisodeStatistics under it, or give a function in place of the vector."
        )
    key = core.get_attr("_stats_key")[0] if each_has(envs, "_stats_key") else "episode"
    has_lives = records and each_has(envs, "was_real_done")  # as Atari's usual wrapper has

    def with_recorded(reward: Any, terminated: Any, info: dict) -> tuple[Any, Any, dict]:
        ending = info.get("final_info", {})
        ending = ending if isinstance(ending, Mapping) and key in ending else info
        ended = ending.get(f"_{key}", np.zeros(len(reward), bool))
        if isinstance(ending.get(key), Mapping) and "r" in ending[key]:
            info = info | {SO_FAR: ending[key]["r"], f"_{SO_FAR}": ended}
        return reward, terminated, info | ({GOES_ON: terminated & ~ended} if has_lives else {})

    return read if above and not records else lambda *given: with_recorded(*read(*given))


def is_ale(envs: Any) -> bool:
    return hasattr(envs.unwrapped, "ale")


class Atari:
    """Clips rewards and cuts at a lost life, as `options` say, for an ALE that does neither.

    ALE's own `reward_clipping` hides the score, and its `episodic_life` restarts the whole game.
    Without `options` it is the user's own, whose `life_loss_info` ends a life and plays on.
    """

    OPTIONS = ("reward_clipping", "episodic_life", "life_loss_info")

    @classmethod
    def vector(cls, game: Any, count: int, arguments: Mapping[str, Any]) -> VectorEnv:
        """Such an ALE, with its other `arguments`."""
        check_room(count, _A_GAME)
        ours = dict.fromkeys(cls.OPTIONS, False) | {"autoreset_mode": "SameStep"}
        return gymnasium.make_vec(game, count, **{**arguments, **ours})

    def __init__(self, envs: Any, options: Mapping[str, Any] | None) -> None:
        self._clips, *cuts = ((options or {}).get(name) for name in self.OPTIONS)
        self._cuts, self._is_ours = any(cuts), options is not None
        self._resets_at_once = envs.unwrapped.autoreset_mode is AutoresetMode.SAME_STEP
        self._lives = self._frames = np.zeros(envs.num_envs, int)
        self._went_on = np.zeros(envs.num_envs, bool)

    def __call__(self, reward: Any, terminated: Any, info: dict) -> tuple[Any, Any, dict]:
        lives, frames = info["lives"], info["episode_frame_number"]
        lost = (lives > 0) & (lives < self._lives) & (frames > self._frames)
        if self._is_ours:
            goes_on = lost & ~terminated & self._cuts
        else:
            goes_on, restarted = lost & terminated, frames <= self._frames
            cut_short = terminated & (lives == self._lives) & (lives > 1) & self._resets_at_once
            if (restarted & (self._went_on | cut_short) & (lives > 1)).any():
                raise ValueError(
                    "ALE's episodic_life restarts the whole game at each lost life. Build it with "
                    "life_loss_info=True instead, or give it by name."
                )
        self._lives, self._frames, self._went_on = lives, frames, goes_on
        own = {k: x for k, x in info.items() if k not in _BOOKKEEPING} | {GOES_ON: goes_on}
        if self._clips:
            reward, own[PAID] = np.clip(reward, -1, 1), reward
        return reward, terminated & ~goes_on, own


def _from_envpool(reward: Any, terminated: Any, info: dict) -> tuple[Any, Any, dict]:
    """Its Atari games have their true reward and their true ending in `info`."""
    own = {k: x for k, x in info.items() if k not in _BOOKKEEPING}
    if "lives" in info and "terminated" in info:
        own |= {PAID: own.pop("reward"), GOES_ON: terminated & (own.pop("terminated") == 0)}
    return reward, terminated, own
