"""Robots from MJCF files, and the changes to a MuJoCo model that brax and Playground share."""
