"""What a suite's adapter and a wrapper offer beyond the protocol of a user's own environment."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self


class Layer:
    """All that the registry and the parameters know of a `Wrapper`, which itself needs them."""

    env: Any


class Physical:
    """An environment around a MuJoCo model."""

    @property
    def model_fields(self) -> dict[str, Any]:
        """Parameters that cost nothing, as they are not traced or saved, until they are named."""
        raise NotImplementedError

    @property
    def inert(self) -> dict[str, str]:
        """The fields that would do nothing here, each with the reason."""
        raise NotImplementedError

    @property
    def control_facts(self) -> dict[str, Any]:
        """What a robot must know of its actions: `dt`, and any `substeps` and `actuators`."""
        raise NotImplementedError

    @property
    def model_summary(self) -> dict[str, Any]:
        """What tells this robot from another, beside its parameters."""
        return {}

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        raise NotImplementedError


class Simulation:
    """A part of a state whose `time` is NaN once its simulator has failed."""

    time: Any


class Adapter:
    """One instance of a suite's environment, translated to `reset` and `step` with `TimeStep`."""

    limit_parameter: ClassVar[str]  # the parameter that holds the suite's time limit
    name: str
    arguments: dict[str, Any]  # what `make_env` needs, beside `parameters`, to build it again
    # Observations are all 0 or 1, so the rollout may keep them in a quarter of the memory.
    binary_obs: bool = False
    action_repeat: int = 1  # the task's own, which holds unless `Config` has another

    @property
    def action_space(self) -> Any:
        """A gymnasium space."""
        raise NotImplementedError

    @property
    def traced_action_space(self) -> Any:
        """The same, in a form whose bounds may follow traced parameters."""
        return self.action_space

    @property
    def parameters(self) -> dict[str, Any]:
        """What `replace` can change."""
        raise NotImplementedError

    @property
    def structural(self) -> set[str]:
        """The parameters that the suite declares untraceable, or takes only when it builds."""
        raise NotImplementedError

    @property
    def inert(self) -> dict[str, str]:
        """Parameters that others of the suite have, each with why it would do nothing here."""
        return {}

    @property
    def eval_parameters(self) -> dict[str, Any]:
        """Those that only help training, with the values at which a policy is scored."""
        return {}

    def replace(self, **parameters: Any) -> Self:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
