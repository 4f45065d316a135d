"""Policies on disk. A file describes its own networks, so reading it needs no environment."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.arrays import (
    Arrays,
    filled,
    flattened,
    misfits,
    read_archive,
    under,
)
from purejaxppo.config.config import Config
from purejaxppo.config.formats import saved_config
from purejaxppo.config.trust import untrusted
from purejaxppo.config.validators import FLAG
from purejaxppo.envs.actions import BoxActions, DiscreteActions, MixedActions
from purejaxppo.envs.task import EnvSpec
from purejaxppo.experiments.saving.folder import (
    BEST_POLICY,
    INIT_POLICY,
    POLICY,
    as_folder,
    check_format,
    is_policy_file,
    read_run,
)
from purejaxppo.files import PathLike
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.model import Agent, Model
from purejaxppo.networks.observations import Field, View, fixed_height_axis
from purejaxppo.networks.policy import Policy


def load_policy(
    folder: PathLike,
    *,
    seed: int | None = None,
    best: bool = False,
    agent: Agent | None = None,
    trust: bool = False,
) -> Policy:
    """The policy in a file of `policy.save`, or that a run's folder last saved for `seed`.

    `seed` is by default the run's first, and `best` takes the policy that scored highest under
    `eval_every`. Users' own networks must be given again as `agent`. `trust` lets the folder give
    its environment any text, which a suite may take for a file or a module.
    """
    path = (folder := as_folder(folder)) / (BEST_POLICY if best else POLICY)
    if is_policy_file(folder):
        if best:
            raise ValueError(f"{folder} is one file: best needs a run's folder to choose from.")
        if not (path := folder).is_file():
            raise ValueError(f"There is no file {path}.")
    elif not path.is_file():
        cfg, _ = read_run(folder)
        if best and cfg.eval_every is None:
            raise ValueError(f"{folder} has no best policy: that needs eval_every in training.")
        raise ValueError(f"{folder} has saved no {path.name} yet: wait for the run, or resume it.")
    return read_policy(path, seed, agent, FLAG.apply("trust", trust))[0]


def read_policy(
    path: Path, seed: int | None, agent: Agent | None, trust: bool = False
) -> tuple[Policy, Config]:
    header, arrays = read_archive(path)
    if not (isinstance(header, dict) and header.keys() >= {"format", "seeds", "origin", "fields"}):
        raise ValueError(f"{path} holds no policy. Give a file that `policy.save` wrote.")
    check_format(path, header)
    seeds = header["seeds"]
    if seed is not None and seed not in seeds:
        held = f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"only seed {seeds[0]}"
        raise ValueError(f"{_source(path)} has no seed {seed}: it holds {held}.")
    row = 0 if seed is None else seeds.index(seed)
    arrays = {name: x[row] for name, x in arrays.items()}
    if not trust:
        header["origin"]["env_params"] = untrusted(header["origin"]["env_params"])

    cfg = saved_config(header["settings"])
    arrays = lacking_before_format_3(cfg) | arrays
    like = _structure(cfg, _model(path, cfg, header, agent or Agent()), header["origin"], arrays)
    wanted = flattened(like)
    for name, x in arrays.items():
        if x.dtype.kind == "V" and name in wanted:  # NumPy's format has no name for bfloat16
            arrays[name] = x.view(wanted[name].dtype)
        else:  # it may have been saved under `jax_enable_x64`
            arrays[name] = x.astype(jax.dtypes.canonicalize_dtype(x.dtype))
    if wrong := misfits(wanted, arrays):
        raise ValueError(f"{path} does not fit these networks: {wrong[0]} differs.")
    return jax.device_put(filled(like, arrays)).replace(offered=header.get("offered")), cfg


def lacking_before_format_3(cfg: Config) -> Arrays:
    """The arrays that the config stands in for, in a policy that was saved without them."""
    return {} if cfg.reward_scale is None else {"reward_scale": np.float32(cfg.reward_scale)}


def _source(path: Path) -> Path:
    """As the user named it."""
    return path.parent if path.name in (POLICY, BEST_POLICY, INIT_POLICY) else path


def _field(data: dict[str, Any]) -> Field:
    """Before format 3, bytes were never standardised, and only they had their channels found."""
    pixels = data.get("pixels", False)
    before = {
        "pixels": pixels,
        "standardized": not (data["categories"] or pixels),
        "height_axis": fixed_height_axis(data["shape"], pixels),
    }
    return Field(**_tuples(before | data))


def _model(path: Path, cfg: Config, header: dict[str, Any], agent: Agent) -> Model:
    own = header["own_networks"]
    if own != list(agent.given):
        given = ", ".join(f"{role}=..." for role in own)
        cure = f"from Python, with agent=Agent({given})" if own else "without agent="
        kind = f"its own {' and '.join(own)}" if own else "the default networks"
        raise ValueError(f"{_source(path)} was trained with {kind}: load it {cure}.")
    view = View(tuple(map(_field, header["fields"])), header["is_dict"])
    return Model.build(cfg, agent, view, _actions(header["actions"]), header.get("agents", 1))


def _actions(data: dict[str, Any] | None) -> Any:
    if data is None:
        return None
    if "layout" in data:
        return MixedActions(
            _actions(data["box"]), _actions(data["discrete"]), _tuple(data["layout"])
        )
    return (DiscreteActions if "sizes" in data else BoxActions)(**_tuples(data))


def _structure(cfg: Config, model: Model, origin: dict[str, Any], arrays: Arrays) -> Policy:
    """The shapes that such a policy has."""

    def example() -> Policy:
        number = jnp.float32(1)
        return Policy(
            params=model.init(jax.random.key(0), {"init_std": number}),
            obs_moments=model.initial_moments() if cfg.normalize_obs else {},
            value_moments=Moments.create() if cfg.normalizes_value else None,
            reward_moments=Moments.create() if under("reward_moments", arrays) else None,
            reward_scale=arrays.get("reward_scale"),
            obs_clip=arrays.get("obs_clip"),
            min_std=arrays.get("min_std"),
            bounds=(arrays["bounds.0"], arrays["bounds.1"]) if "bounds.0" in arrays else None,
            env_params={unquote(name): x for name, x in under("env_params", arrays).items()},
            model=model,
            eval_actions=cfg.eval_actions,
            origin=EnvSpec.of(origin),
        )

    return jax.eval_shape(example)


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _tuple(x) for name, x in fields.items()}


def _tuple(value: Any) -> Any:
    return tuple(map(_tuple, value)) if isinstance(value, list) else value
