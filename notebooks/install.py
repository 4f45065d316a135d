# Installs purejaxppo if it is missing, as on Colab. In the project, edit notebooks/install.py.
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

# INSTALL SOURCE: a "git+https://..." URL, or the path of a clone or of an uploaded wheel.
SOURCE = "/content/purejaxppo"

have = {found.name.lower(): found.version for found in metadata.distributions()}
if "purejaxppo" not in have:
    if "://" not in SOURCE and not Path(SOURCE).exists():
        raise FileNotFoundError(f"Put a clone of purejaxppo at {SOURCE}, or change SOURCE.")
    url = SOURCE if "://" in SOURCE else Path(SOURCE).resolve().as_uri()
    if have.get("jax", "0") in SpecifierSet(">=0.10.2,<0.12"):  # the upper end is gymnax's
        wanted = [f"purejaxppo @ {url}", f"jax=={have['jax']}", f"jaxlib=={have['jaxlib']}"]
    else:  # the accelerator's plugin must move with JAX
        extras = {"libtpu": "[tpu]", "jax-cuda13-plugin": "[cuda13]", "jax-cuda12-plugin": "[cuda]"}
        extra = next((extras[plugin] for plugin in extras if plugin in have), "")
        wanted = [f"purejaxppo{extra} @ {url}"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wanted], check=True)
