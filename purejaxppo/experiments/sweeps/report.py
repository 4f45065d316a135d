"""The tables, pictures and best run that a finished sweep leaves in its folder."""

from pathlib import Path

from purejaxppo.experiments.comparing.tables import as_csv
from purejaxppo.experiments.saving.folder import BEST, CHECKPOINTS, POLICY, Manifest, write_run
from purejaxppo.experiments.sweeps.result import Sweep
from purejaxppo.experiments.sweeps.store import CURVES, RUNS, SENSITIVITY, SUMMARY
from purejaxppo.files import write_text
from purejaxppo.networks.policy_files import write_policy


def write_report(folder: Path, result: Sweep, own_parts: list[str], swept: bool) -> None:
    write_text(folder / RUNS, as_csv(result.runs()))
    write_text(folder / SUMMARY, as_csv(result.summary()))
    # As a run's folder, which every command takes. If the user has trained it on, it is theirs.
    if result.has_best and not (folder / BEST / CHECKPOINTS).exists():
        best = result.best
        write_policy(folder / BEST / POLICY, best.policy, best.config, best.seed)
        write_run(
            folder / BEST, best.config, Manifest(seed=best.seed, seeds=1, own_parts=own_parts)
        )
    result.plot(folder / CURVES)
    if swept:
        result.plot_sensitivity(folder / SENSITIVITY)
