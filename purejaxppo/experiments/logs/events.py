"""TensorBoard's event files, in a folder for each seed.

The usual writers spend a message and a queue entry on each number, which takes longer than a small
update does. Here an update is one message.
"""

import struct
import time
from collections.abc import Sequence
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from purejaxppo.experiments.logs.rows import Columns, tagged
from purejaxppo.files import naming


class Events:
    def __init__(self, folder: Path, seeds: Sequence[int], step: int) -> None:
        self._paths = []
        for seed in seeds:
            own = folder / f"seed-{seed}"
            own.mkdir(parents=True, exist_ok=True)
            # TensorBoard reads the files in the order of their names.
            self._paths.append(own / f"events.out.tfevents.{len(list(own.iterdir())):06d}")
            now = time.time()
            # A start makes it forget the events from that step on, which will be written again.
            start = Event(wall_time=now, step=step + 1, session_log={"status": SessionLog.START})
            _append(self._paths[-1], [Event(wall_time=now, file_version="brain.Event:2"), start])

    def write(self, steps: np.ndarray, columns: Columns) -> None:
        now = time.time()
        for row, path in enumerate(self._paths):
            events = [Event(wall_time=now, step=step) for step in steps.tolist()]
            for event, figures in zip(events, tagged(columns, row), strict=True):
                add = event.summary.value.add
                for tag, value in figures.items():
                    add(tag=tag, simple_value=value)
            _append(path, events)


def _append(path: Path, events: Sequence[Event]) -> None:
    """As TFRecords. The file is not kept open, since a run may have thousands of seeds."""
    with naming(path), path.open("ab") as file:
        for event in events:
            data = event.SerializeToString()
            length = struct.pack("<Q", len(data))
            file.write(length + _masked_crc(length) + data + _masked_crc(data))


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
