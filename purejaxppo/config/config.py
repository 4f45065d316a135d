"""`Config`: every setting of a run, with its default, its validator and its meaning."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from purejaxppo.config.built_ins import EXTENSIONS, WRAPPERS
from purejaxppo.config.draws import RANGES
from purejaxppo.config.frozen import FrozenDict
from purejaxppo.config.validators import (
    COUNT,
    DEPTH,
    FLAG,
    FLAG_OR_AUTO,
    FRACTION,
    INSTANCES,
    KEYS,
    LONG_COUNT,
    NAME,
    NON_NEGATIVE,
    NUMBER,
    PARAMS,
    POSITIVE,
    REPEATS,
    WIDTH,
    WIDTHS,
    Validator,
    one_of,
    optional,
    unknown_name,
)

ACTIVATIONS = ("tanh", "relu", "elu", "gelu", "silu", "swish", "leaky_relu")
_INDEX_LIMIT = 2**31 - 1  # updates and samples are counted in int32
# Other libraries' names, for which the nearest spelling would mislead.
_HINTS = {
    "learning_rate": "Did you mean 'lr'?",
    "gru_hidden_dim": "Set rnn='gru' and rnn_size.",
    "seed": "The key is the seed, as in train(jax.random.key(0)); `run` and `sweep` take seed=.",
    "backend": "It is one of the environment's parameters: put it in env_params.",
}


def _fixed(default: Any, validator: Validator, doc: str) -> Any:
    """A setting that decides shapes or the program's structure."""
    return dataclasses.field(
        default=default, metadata={"validator": validator, "doc": doc, "traced": False}
    )


def _traced(default: Any, validator: Validator, doc: str) -> Any:
    """A continuous setting: it lives in the state, and `train` takes it as a traced value."""
    return dataclasses.field(
        default=default, metadata={"validator": validator, "doc": doc, "traced": True}
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Config:
    """The settings of a run: frozen, hashable and validated. `None` turns an option off.

    Each setting is a keyword. The manual's page on settings describes them all.
    """

    # Environment
    env: str | None = _fixed(None, optional(NAME), "The environment's name.")
    env_params: Mapping[str, Any] = _fixed(FrozenDict({}), PARAMS, "The environment's parameters.")
    randomize: Mapping[str, Any] = _fixed(
        FrozenDict({}), RANGES, "The parameters that each episode draws, each with its range."
    )
    wrappers: Sequence[Mapping] = _fixed(
        (), WRAPPERS, "Built-in wrappers around it, the innermost first."
    )
    max_episode_steps: int | None = _fixed(
        None, optional(COUNT), "The time limit, in place of the suite's (1,000 for brax)."
    )
    action_repeat: int | None = _fixed(
        None, optional(REPEATS), "Environment steps for each action: else the task's own, or 1."
    )
    stagger_starts: bool = _fixed(
        False, FLAG, "Cut the first episodes short, so that instances do not move in step."
    )
    vectorization_mode: str = _fixed(
        "sync", one_of("sync", "async"), "`async` gives each Gymnasium environment a process."
    )

    # Run
    total_timesteps: int = _fixed(500_000, LONG_COUNT, "Steps over all instances.")
    num_envs: int = _fixed(16, INSTANCES, "Instances of the environment.")
    num_steps: int = _fixed(128, COUNT, "Steps of each instance in one rollout.")
    num_minibatches: int = _fixed(8, COUNT, "Gradient steps in one epoch.")
    update_epochs: int = _fixed(4, REPEATS, "Passes over each rollout.")
    num_devices: int = _fixed(1, WIDTH, "Devices that share the instances of one run.")
    kernels: str = _fixed(
        "auto", one_of("auto", "xla", "native"), "Whether a CPU runs the native kernels, or XLA."
    )

    # Evaluation
    eval_every: int | None = _fixed(None, optional(LONG_COUNT), "Updates between evaluations.")
    eval_episodes: int = _fixed(128, INSTANCES, "Episodes in one evaluation.")
    eval_actions: str = _fixed(
        "auto",
        one_of("auto", "sample", "mode"),
        "How a scored policy acts. `auto` samples choices, and takes a Box's most likely action.",
    )
    eval_env_params: Mapping[str, Any] = _fixed(
        FrozenDict({}), PARAMS, "Environment parameters that differ in evaluation."
    )
    score: str | None = _fixed(
        None, optional(NAME), "A name in `info`, whose sum over an episode ranks policies."
    )

    eval_opponent: str | None = _fixed(
        None, one_of(None, "random"), "Whom evaluation plays. In a game of turns, always random."
    )

    # Self-play
    opponent_pool: int | None = _fixed(
        None, optional(DEPTH), "Half the instances play one of so many earlier snapshots."
    )
    opponent_every: int = _fixed(10, COUNT, "Updates between those snapshots.")

    # Objective
    algorithm: str = _fixed("ppo", one_of("ppo", "trpo"), "The update rule.")
    extensions: Sequence[Mapping] = _fixed((), EXTENSIONS, "Built-in extensions that add to it.")
    gamma: float = _traced(0.99, FRACTION, "The discount.")
    gae_lambda: float = _traced(0.95, FRACTION, "The decay of the advantages' trace.")
    clip_eps: float | None = _traced(0.2, optional(POSITIVE), "The probability ratio's clip.")
    final_clip_eps: float | None = _traced(
        None, optional(NON_NEGATIVE), "Move that clip linearly to this one over the run."
    )
    value_clip: float | None = _traced(None, optional(POSITIVE), "The clip on a value's change.")
    ent_coef: float | None = _traced(0.003, optional(NUMBER), "The entropy bonus's weight.")
    final_ent_coef: float | None = _traced(
        None, optional(NUMBER), "Move that weight linearly to this one over the run."
    )
    vf_coef: float = _traced(0.5, NON_NEGATIVE, "The value loss's weight.")
    extra_coef: float | None = _traced(
        None, optional(NUMBER), "A factor on your `extra_loss`, so that it can be swept."
    )
    explore_coef: float | None = _traced(
        None, optional(NON_NEGATIVE), "The weight of the KL to the environment's priors."
    )
    explore_steps: int = _fixed(100, COUNT, "Steps before a labelled ending that feel its prior.")
    advantage: str = _fixed("gae", one_of("gae", "vtrace"), "The advantage estimator.")
    bootstrap_tail: bool = _fixed(True, FLAG, "Value what follows a rollout's last step.")
    recompute_advantages: bool = _fixed(False, FLAG, "Estimate advantages anew for each epoch.")

    # Optimiser
    lr: float = _traced(1e-3, NON_NEGATIVE, "The learning rate.")
    critic_lr: float | None = _traced(
        None, optional(NON_NEGATIVE), "The rate of an optimiser for the critic alone."
    )
    anneal_lr: bool = _fixed(True, FLAG, "Lower the rates linearly over the run.")
    adam_eps: float = _traced(1e-10, POSITIVE, "Adam's ε.")
    max_grad_norm: float | None = _traced(0.5, optional(POSITIVE), "The gradient's largest norm.")
    critic_l2: float | None = _traced(
        None, optional(NON_NEGATIVE), "The weight of the critic's squared parameters."
    )
    kl_limit: float | None = _traced(
        None, optional(POSITIVE), "Hold `lr` back while updates have an `approx_kl` over this."
    )
    target_kl: float | None = _traced(
        None, optional(POSITIVE), "Stop an update after an epoch whose KL is over 1.5 times this."
    )
    lr_halve_after: int | None = _fixed(
        None, optional(COUNT), "Halve `lr` each time that `target_kl` has made this many stops."
    )
    adaptive_kl: float | None = _traced(
        None, optional(POSITIVE), "Steer `lr` towards this KL, in place of `anneal_lr`."
    )

    # TRPO
    max_kl: float = _traced(0.01, POSITIVE, "TRPO's largest step, as a mean KL.")
    cg_damping: float = _traced(0.1, NON_NEGATIVE, "What TRPO adds to the Fisher's diagonal.")
    cg_steps: int = _fixed(10, REPEATS, "TRPO's conjugate-gradient iterations.")

    # Scaling
    normalize_obs: bool = _fixed(True, FLAG, "Standardise observations by running moments.")
    normalize_reward: bool = _fixed(
        True, FLAG, "Divide rewards by the running deviation of the discounted return."
    )
    normalize_value: bool | str = _fixed(
        "auto",
        FLAG_OR_AUTO,
        "Let the critic fit standardised targets. `auto` does for raw rewards.",
    )
    normalize_advantages: str | None = _fixed(
        "running",
        one_of("running", "batch", "minibatch", None),
        "Over what advantages are standardised. `running` also counts earlier rollouts.",
    )
    reward_scale: float | None = _traced(
        1.0, optional(POSITIVE), "A factor on rewards, after `normalize_reward`."
    )
    obs_clip: float | None = _traced(
        10.0, optional(POSITIVE), "The bound on observations that `normalize_obs` standardised."
    )

    # Network
    torso: str = _fixed("mlp", one_of("mlp", "cnn"), "`cnn` convolves grids and images first.")
    images: str = _fixed(
        "auto",
        one_of("auto", "fixed"),
        "`fixed` never standardises bytes, and takes the channels of other images to come last.",
    )
    hidden: Sequence[int] = _fixed((64, 64), WIDTHS, "The widths of the dense layers.")
    critic_hidden: Sequence[int] | None = _fixed(
        None,
        optional(WIDTHS),
        "The critic's widths if not `hidden`. With `share_torso`, its head's.",
    )
    head_hidden: Sequence[int] = _fixed(
        (), WIDTHS, "The widths of dense layers in each head, after any memory."
    )
    activation: str = _fixed("tanh", one_of(*ACTIVATIONS), "The hidden layers' activation.")
    layer_norm: bool = _fixed(False, FLAG, "Layer normalisation before each activation.")
    share_torso: bool = _fixed(False, FLAG, "One torso and memory under both heads.")
    rnn: str | None = _fixed(
        None, one_of(None, "gru", "lstm", "mingru", "transformer"), "A memory after the torso."
    )
    rnn_size: int = _fixed(64, WIDTH, "The memory's width.")
    rnn_layers: int = _fixed(1, DEPTH, "The memory's depth.")
    attention_window: int = _fixed(64, WIDTH, "How many earlier steps a transformer sees.")
    attention_heads: int = _fixed(4, DEPTH, "Its heads, which must divide `rnn_size`.")
    share_agents: bool = _fixed(True, FLAG, "One actor and critic for all agents, or each its own.")
    action_dist: str = _fixed(
        "gaussian", one_of("gaussian", "tanh", "beta"), "The distribution of Box actions."
    )
    init_std: float = _traced(0.5, POSITIVE, "The Gaussian's first deviation, on the unit scale.")
    min_std: float | None = _traced(None, optional(NON_NEGATIVE), "A floor under that deviation.")
    state_dependent_std: bool = _fixed(False, FLAG, "Let the deviation depend on the observation.")
    noise_correlation: float | None = _traced(
        0.95, optional(FRACTION), "The most that a Gaussian's noise correlates in time, at first."
    )
    actor_obs: Sequence[str] | None = _fixed(
        None,
        optional(KEYS),
        "The keys of a dict observation for the actor; else all but privileged.",
    )
    critic_obs: Sequence[str] | None = _fixed(
        None, optional(KEYS), "The keys that the critic sees; else all."
    )
    dtype: str = _fixed(
        "float32", one_of("float32", "bfloat16"), "The precision of torso and memory in training."
    )

    def __new__(cls, **settings: Any) -> Self:
        # The generated __init__ would raise a TypeError, without the nearest name.
        check_names(settings)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, field in FIELDS.items():
            object.__setattr__(
                self, name, field.metadata["validator"].apply(name, getattr(self, name))
            )
        self._check_sizes()

    def _check_sizes(self) -> None:
        samples = self.steps_per_update
        rollout = f"num_envs * num_steps = {self.num_envs} * {self.num_steps} = {samples}"
        if samples > _INDEX_LIMIT:
            raise ValueError(f"A rollout holds at most {_INDEX_LIMIT} steps, not {rollout}.")
        if samples * self.update_epochs > _INDEX_LIMIT:
            raise ValueError(
                f"update_epochs={self.update_epochs} is not allowed: an update visits at most "
                f"{_INDEX_LIMIT} samples, and each epoch has {rollout}."
            )
        if not 1 <= self.num_updates <= _INDEX_LIMIT:
            raise ValueError(
                f"total_timesteps={self.total_timesteps} is not allowed: it must make from 1 to "
                f"{_INDEX_LIMIT} updates, each of {rollout} steps."
            )
        if self.num_envs % self.num_devices:
            raise ValueError(
                f"num_devices={self.num_devices} is not allowed: it must divide "
                f"num_envs={self.num_envs}."
            )
        if (self.num_envs if self.rnn else samples) // self.num_devices % self.num_minibatches:
            whole = f"the sequences, num_envs = {self.num_envs}" if self.rnn else rollout
            if self.num_devices > 1:
                whole = f"what each of num_devices={self.num_devices} has of {whole}"
            raise ValueError(
                f"num_minibatches={self.num_minibatches} is not allowed: it must divide {whole}."
            )

    @property
    def steps_per_update(self) -> int:
        """The steps of one rollout, over all instances."""
        return self.num_envs * self.num_steps

    @property
    def num_updates(self) -> int:
        """The whole rollouts that fit into `total_timesteps`."""
        return self.total_timesteps // self.steps_per_update

    @property
    def normalizes_value(self) -> bool:
        """`normalize_value`, with "auto" settled."""
        is_auto = self.normalize_value == "auto"
        return not self.normalize_reward if is_auto else bool(self.normalize_value)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        changed = (name for name, field in FIELDS.items() if getattr(self, name) != field.default)
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


FIELDS = {field.name: field for field in dataclasses.fields(Config)}
LISTS = {name for name, field in FIELDS.items() if "Sequence" in str(field.type)}
CONTINUOUS = tuple(name for name, field in FIELDS.items() if field.metadata["traced"])


def check_names(settings: Iterable[str]) -> None:
    for name in settings:
        if name not in FIELDS:
            raise unknown_setting(name, FIELDS)


def unknown_setting(name: Any, known: Iterable[str]) -> ValueError:
    if hint := _HINTS.get(str(name).lower()):
        return ValueError(f"Unknown setting {name!r}. {hint}")
    return unknown_name("setting", name, known)


def check_each(settings: Mapping[str, Any]) -> None:
    """Names and values, but not how they go together."""
    check_names(settings)
    for name, value in settings.items():
        FIELDS[name].metadata["validator"].apply(name, value)
