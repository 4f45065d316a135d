"""The commands and their arguments."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from purejaxppo.cli import sweeping, training, using
from purejaxppo.cli.flags import add_settings
from purejaxppo.config.spelling import respelled
from purejaxppo.config.validators import unknown_name
from purejaxppo.version import VERSION
from purejaxppo.viz import KINDS

_SOURCE = "An environment's name, a config file, or your own environment as package.module:Name."
_OWN_ENV = "Your own environment, as package.module:Name."

_TRUST = "Let the folder give its environment any text, which may name a file or a module."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, whose many flags would bury the message."""
        sentence = message if message.endswith((".", "?")) else f"{message}."
        self.exit(2, f"error: {sentence} See `{self.prog} --help`.\n")

    def refuse(self, word: str) -> NoReturn:
        flags = [flag for action in self._actions for flag in action.option_strings]
        if word.startswith("-"):
            hint = " An environment's parameter goes by --env-params NAME=X."
            error = unknown_name("flag", word.partition("=")[0], flags)
            self.error(f"{error}{hint if '--env-params' in flags else ''}")
        self.error(f"{word!r} is one argument too many")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    args, rest = make_parser().parse_known_args(_tidied(argv))
    if rest:
        args.parser.refuse(rest[0])
    if "folders" in args and not args.folders:
        args.metric, args.folders = _before_folders(args.metric or [])
        if not args.folders:
            args.parser.error("the following arguments are required: DIR")
    return args


def _before_folders(words: list[str]) -> tuple[list[str], list[str]]:
    """The names and the folders of `--metric NAME... DIR...`, which argparse all gave the flag."""
    first = next((i for i, word in enumerate(words) if i and os.path.isdir(word)), 1)
    return words[:first], words[first:]


def _tidied(argv: Sequence[str]) -> list[str]:
    """Flags may have underscores, as fields do. And argparse would take -1e-3 for a flag."""
    words: list[str] = []
    for word in argv:
        if words and re.match(r"-\.?\d", word) and re.fullmatch(r"--[\w-]+", words[-1]):
            words[-1] += f"={word}"
        else:
            words.append(re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word))
    return words


def make_parser() -> _Parser:
    top = _Parser(prog="purejaxppo", description="PPO in JAX: train, resume and use agents.")
    top.add_argument("--version", action="version", version=VERSION)
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, function: Callable, usage: str) -> _Parser:
        parser = commands.add_parser(
            name,
            help=function.__doc__,
            description=function.__doc__,
            usage=f"%(prog)s {usage}[flags]",
            allow_abbrev=False,
        )
        parser.set_defaults(command=function, parser=parser)
        parser.add_argument("--traceback", action="store_true", help="Show where an error arose.")
        return parser

    _train(command("train", training.train, "ENV_OR_FILE "))
    _resume(command("resume", training.resume, "DIR "))
    _eval(command("eval", using.evaluate, "DIR "))
    _sweep(command("sweep", sweeping.sweep, "ENV_OR_FILE... | DIR "))
    _plot(command("plot", using.plot, "DIR... "))
    _table(command("table", using.table, "DIR... "))
    _render(command("render", using.render, "DIR "))
    _export(command("export", using.export, "DIR --out FILE "))
    listing = command("list", using.list_environments, "[SUITE...] ")
    listing.add_argument("suites", nargs="*", metavar="SUITE", help="By default, gymnax and brax.")
    return top


def _train(parser: _Parser) -> None:
    parser.add_argument("source", metavar="ENV_OR_FILE", help=_SOURCE)
    _new_runs(parser)
    parser.set_defaults(seed=0, seeds=1)
    _number(parser, "--checkpoint-every", "Updates between checkpoints. Default: one a minute.")
    parser.add_argument(
        "--init-policy", metavar="DIR", help="Start from this run's policy, or file."
    )
    text = "Take only this network from --init-policy, and start the other fresh."
    parser.add_argument("--init-only", choices=("actor", "critic"), help=text)
    parser.add_argument("--wandb", metavar="PROJECT", help="Also log to Weights & Biases.")
    _hosts(parser)
    add_settings(parser)


def _sweep(parser: _Parser) -> None:
    text = f"{_SOURCE} Each of several has its own settings. Or a sweep's folder, to add to it."
    parser.add_argument("sources", nargs="+", metavar="ENV_OR_FILE", help=text)
    _new_runs(parser)
    many: dict = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME=..."}
    text = "Values to try, such as lr=1e-4,3e-4 hidden=[32,32],[64] env_params.gravity=5,10."
    parser.add_argument("--grid", **many, help=text)
    text = "Ranges or choices, such as lr=1e-4:1e-2:log gamma=0.9:1 activation=tanh,relu."
    parser.add_argument("--random", **many, help=text)
    _number(parser, "--samples", "How many random points to draw.")
    parser.add_argument("--envs", nargs="+", metavar="ENV", help="Run these settings in each.")
    _number(parser, "--max-batch", "Runs at a time. Default: what fits in memory.")
    _number(parser, "--memory-gib", "What the runs may use of a device. Default: all that is free.")
    parser.add_argument("--sample", action="store_true", help="The same as --eval-actions sample.")
    parser.add_argument("--trust", action="store_true", help=_TRUST)
    add_settings(parser)


def _hosts(parser: _Parser) -> None:
    group = parser.add_argument_group("several hosts", "Run the same command on each.")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="Where process 0 listens.")
    _number(group, "--num-processes", "How many take part.")
    _number(group, "--process-id", "This one's number, from 0.")
    text = "Let JAX find the others, as on a TPU pod. Default: only under Slurm's srun."
    group.add_argument("--distributed", action=argparse.BooleanOptionalAction, help=text)


def _resume(parser: _Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="The run's folder.")
    _number(parser, "--total-timesteps", "A new total, over which the learning rate anneals.")
    _number(parser, "--checkpoint-every", "Updates between checkpoints. Default: as before.")
    _number(parser, "--num-devices", "Another number of devices to share the instances.")
    parser.add_argument("--kernels", help="auto, xla or native. Default: as before.")
    parser.add_argument("--env", help=_OWN_ENV)
    parser.add_argument("--wandb", metavar="PROJECT", help="Also log to Weights & Biases.")
    parser.add_argument("--trust", action="store_true", help=_TRUST)
    _hosts(parser)


def _eval(parser: _Parser) -> None:
    _playing(parser)
    _number(parser, "--episodes", "How many to play. Default: the run's eval_episodes.")
    text = "A run's folder, a policy's file, or random. Default: what the run's evaluation plays."
    parser.add_argument("--opponent", metavar="DIR", help=text)
    parser.add_argument("--json", action="store_true", help="Print the figures as JSON.")


def _plot(parser: _Parser) -> None:
    _comparing(parser)
    text = "A .pdf, .svg or .png. Default: curves.png, or that of the kind, in the first DIR."
    parser.add_argument("--out", metavar="FILE", help=text)
    parser.add_argument("--kind", choices=KINDS, default=KINDS[0], help="Default: curves.")
    parser.add_argument("--size", metavar="WxH", help="In inches, such as 6.5x3.")
    parser.add_argument("--title", metavar="TEXT", help="Above the figure.")
    parser.add_argument("--ylabel", metavar="TEXT", help="In place of the metric's name.")
    text = "The scores that count as 0 and 1 in a profile or intervals. Default: the extremes."
    parser.add_argument("--ranges", nargs="+", metavar="ENV=LOW:HIGH", help=text)


def _table(parser: _Parser) -> None:
    _comparing(parser)
    text = "markdown, csv or latex. Default: by the suffix of --out, or else markdown."
    parser.add_argument("--format", help=text)
    parser.add_argument("--out", metavar="FILE", help="Default: print it.")


def _comparing(parser: _Parser) -> None:
    text = "Runs and sweeps, in any mix."
    folders = parser.add_argument("folders", metavar="DIR", nargs="+", help=text)
    folders.required = False  # `parse` also looks for them after the names of --metric
    text = (
        "A column of metrics.csv, a name of info, or score. Default: the return. Curves take "
        "several, or a pattern such as 'reward_*'."
    )
    parser.add_argument("--metric", nargs="+", metavar="NAME", help=text)
    text = "One in place of each label. Default: the settings that differ."
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help=text)
    _number(parser, "--smooth", "Average over so many of a curve's 100 points. Default: 1.", 1)
    _number(parser, "--step", "Where to compare. Default: the last that all have reached.")


def _render(parser: _Parser) -> None:
    _playing(parser)
    text = "A .gif, a .png, or for brax also an .html page. Default: a GIF in or beside DIR."
    parser.add_argument("--out", metavar="FILE", help=text)


def _export(parser: _Parser) -> None:
    _policy(parser)
    _number(parser, "--agent", "Whose policy to take, if each has its own.")
    text = "ONNX if it ends in .onnx, else serialised StableHLO."
    parser.add_argument("--out", metavar="FILE", required=True, help=text)


def _new_runs(parser: _Parser) -> None:
    _number(parser, "--seed", "The first seed. Default: 0.")
    _number(parser, "--seeds", "How many to train side by side. Default: 1.")
    parser.add_argument("--out", metavar="DIR", help="Default: a new folder under runs/.")


def _policy(parser: _Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="The run's folder, or a policy's .npz file.")
    _number(parser, "--seed", "Whose policy to take. Default: the run's first seed.")
    parser.add_argument("--best", action="store_true", help="The best evaluated, not the last.")


def _playing(parser: _Parser) -> None:
    _policy(parser)
    acting = parser.add_mutually_exclusive_group()
    text = "How the policy acts. Default: the run's eval_actions."
    acting.add_argument("--eval-actions", choices=("auto", "sample", "mode"), help=text)
    sampling: dict = {"dest": "eval_actions", "action": "store_const", "const": "sample"}
    acting.add_argument("--sample", **sampling, help="The same as --eval-actions sample.")
    _number(parser, "--episode-seed", "The seed of the episodes. Default: 0.", 0)
    parser.add_argument("--trust", action="store_true", help=_TRUST)
    _number(parser, "--max-steps", "Stop an episode after so many steps.")
    parser.add_argument("--env", help=f"Another environment's name. {_OWN_ENV}")
    text = "Environment parameters, on top of the run's eval_env_params."
    parser.add_argument("--env-params", nargs="+", default=[], metavar="NAME=X", help=text)


def _number(parser: Any, flag: str, text: str, default: int | None = None) -> None:
    """The function that gets it checks it, so the message is the same as from Python."""
    parser.add_argument(flag, type=respelled, default=default, metavar="N", help=text)
