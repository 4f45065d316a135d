"""Recordings of an episode, drawn with Pillow: no display, OpenGL or network is needed."""
