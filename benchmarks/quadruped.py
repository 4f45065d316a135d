"""The quadruped from its file to plain MuJoCo: `make bench-quadruped`.

Each seed trains alone, and its ONNX file then follows fresh commands in `mj_step`.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
import onnxruntime

from benchmarks.common import HERE, header, row
from examples.drive import drive
from examples.quadruped import Walk
from purejaxppo import evaluate, export, load_config, run
from purejaxppo.config.formats import EARLIER_DEFAULTS

EXAMPLES = HERE.parent / "examples"
LARGEST_COMMAND = np.array([1.0, 0.4, 1.0])
SETTLING = 50  # steps in which it gets up to speed, and which the errors leave out
FOOT = 0.02  # its radius


def driven(file: Path, command: np.ndarray, steps: int = 500) -> dict[str, float]:
    """One episode's return, by a formula of its own, and how it walked."""
    model = mujoco.MjModel.from_xml_path(str(EXAMPLES / "quadruped.xml"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    total, last, errors, feet = 0.0, np.zeros(model.nu), [], []
    for obs, data in drive(onnxruntime.InferenceSession(file, options), model, command, steps):
        errors.append(error := np.append(obs["velocity"][:2], obs["gyro"][2]) - command)
        feet.append(data.site_xpos[1:].copy())
        lift = 0.06 * np.maximum(obs["clock"][0] * np.array([1, -1, -1, 1]), 0)
        total += np.exp(-np.sum(error[:2] ** 2) / 0.1) + 0.5 * np.exp(-(error[2] ** 2) / 0.2)
        total += 0.5 * np.exp(-np.sum((feet[-1][:, 2] - FOOT - lift) ** 2) / 0.002)
        total -= 5 * np.sum(obs["up"][:2] ** 2) + 0.1 * np.sum(obs["angles"] ** 2)
        total -= 0.05 * np.sum((data.ctrl - last) ** 2)
        last = data.ctrl.copy()
        if obs["up"][2] < 0.7 or data.qpos[2] < 0.16:
            break
    settled, places = np.array(errors[min(SETTLING, len(errors) - 1) :]), np.array(feet)
    down = places[..., 2] < FOOT
    moved = np.linalg.norm(np.diff(places[..., :2], axis=0), axis=-1)
    return {
        "return": total,
        "fell": len(errors) < steps,
        "speed": np.linalg.norm(settled[:, :2], axis=1).mean(),
        "turning": np.abs(settled[:, 2]).mean(),
        "airborne": 1 - down.mean(),
        "sliding": moved[down[1:] & down[:-1]].sum() / moved.sum(),
    }


def measured(seed: int, args: argparse.Namespace) -> list[Any]:
    cfg, began = load_config(EXAMPLES / "quadruped.yaml", **EARLIER_DEFAULTS), time.perf_counter()
    policy = run(cfg, env=Walk(), seed=seed, out=args.out / f"seed-{seed}", progress=False).policy
    minutes, key = (time.perf_counter() - began) / 60, jax.random.key(seed)
    scores = [evaluate(policy, Walk(), key, randomize=x).returns for x in (cfg.randomize, None)]
    file = export(policy, args.out / f"seed-{seed}" / "policy.onnx")
    commands = np.random.default_rng(seed).uniform(-1, 1, (args.episodes, 3)) * LARGEST_COMMAND
    episodes = [driven(file, command) for command in commands]
    mean = {name: np.mean([x[name] for x in episodes]) for name in episodes[0]}
    returns = [f"{x:.0f}" for x in (*map(np.mean, scores), mean["return"])]
    errors = f"{mean['speed']:.2f} m/s, {mean['turning']:.2f} rad/s"
    shares = [f"{mean[name]:.0%}" for name in ("fell", "airborne", "sliding")]
    return [seed, f"{minutes:.1f}", *returns, errors, *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=128, help="in plain MuJoCo")
    parser.add_argument("--out", type=Path, default=HERE.parent / "runs" / "quadruped")
    args = parser.parse_args()
    returns = "randomised", "nominal", "ONNX in `mj_step`"
    header("seed", "minutes", *returns, "its error", "falls", "feet in the air", "sliding")
    for seed in args.seeds:
        row(*measured(seed, args))


if __name__ == "__main__":
    main()
