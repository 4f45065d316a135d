"""The exported policy in plain MuJoCo, with neither JAX nor purejaxppo."""

import json

import mujoco
import numpy as np


def drive(session, model, command, steps=500):
    """`session` is onnxruntime's. It yields the observation and the data after each action."""
    facts = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)

    def observe():
        sensors = {name: data.sensor(name).data for name in ("gyro", "up", "velocity")}
        clock = np.sin(4 * np.pi * data.time + np.array([0, np.pi / 2]))
        joints = {"angles": data.qpos[7:], "speeds": data.qvel[6:], "ctrl": data.ctrl}
        return sensors | joints | {"clock": clock, "command": command}

    for _ in range(steps):
        obs = observe()
        inputs = {x: np.float32([obs[x.removeprefix("obs_")]]) for x in facts["observation"]}
        data.ctrl = session.run(["action"], inputs)[0][0]
        mujoco.mj_step(model, data, nstep=facts["substeps"])
        yield observe(), data
