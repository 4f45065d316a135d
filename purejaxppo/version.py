"""The version, which saved runs and exported files record."""

VERSION = "0.1.0"
