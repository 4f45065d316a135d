"""The state as a checkpoint holds it: named trees, free of the forms that speed asks for."""

import jax
from jax.flatten_util import ravel_pytree

from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import PyTree


def to_canonical(learner: Learner, state: State) -> State:
    return state.replace(
        instances=state.instances.open(),
        rule_state=learner.rule.named(state.rule_state, state.params),
    )


def from_canonical(like: State, canonical: State) -> State:
    """`like` is any state of the same learner, or only its structure."""

    def packed(_: PyTree, named: PyTree) -> PyTree:
        return ravel_pytree(named)[0] if isinstance(named, dict) else named

    return canonical.replace(
        instances=like.instances.holding(canonical.instances, 1),
        rule_state=jax.tree.map(packed, like.rule_state, canonical.rule_state),
    )
