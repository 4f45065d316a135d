"""MJX, which takes seconds to import, and prints which of its optional parts it lacks."""

import contextlib

with contextlib.redirect_stdout(None):
    from mujoco import mjx

__all__ = ["mjx"]
