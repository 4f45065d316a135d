"""The state as a checkpoint holds it: named trees, free of the forms that speed asks for."""

from purejaxppo.train.state import State


def to_canonical(state: State) -> State:
    return state.replace(instances=state.instances.open())


def from_canonical(like: State, canonical: State) -> State:
    """`like` is any state of the same learner, or only its structure."""
    return canonical.replace(instances=like.instances.holding(canonical.instances, 1))
