"""`policy.only`: one trained network beside a fresh one."""

import jax
import pytest

from purejaxppo import load_policy, make_learner, resume, run
from tests.commands import SMALL, WALK, cli
from tests.helpers import KEY, assert_same, distance, small, trained
from tests.toys import Everything, Walk

pytestmark = pytest.mark.slow


def test_the_actor_comes_with_its_statistics_and_the_critic_is_fresh_in_any_shape():
    cfg = small(2, normalize_obs=True, normalize_reward=True, actor_obs="image", critic_obs="image")
    policy = trained(cfg, env=Everything()).policy
    other = cfg.replace(critic_hidden=(5, 5), critic_obs=None, normalize_value=True)
    learner = make_learner(other, env=Everything())
    state = jax.jit(learner.init)(KEY, init_policy=policy.only("actor"))
    assert_same(state.params["actor"], policy.params["actor"])
    assert_same(state.obs_moments["image"], policy.obs_moments["image"])
    assert_same(state.params["critic"], jax.jit(learner.init)(KEY).params["critic"])
    assert state.obs_moments["secret"].count == state.reward_moments.count == 0

    wider = make_learner(cfg.replace(critic_hidden=(5, 5)), env=Everything())
    with pytest.raises(
        ValueError, match=r"critic_hidden is \(16,\), .* \(5, 5\).*keep it.*only\('actor'\)"
    ):
        wider.init(KEY, init_policy=policy)
    with pytest.raises(ValueError, match="one of 'actor', 'critic'"):
        policy.only("torso")


def test_from_the_command_line_and_through_a_resume_before_any_checkpoint(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    policy = run(small(2, normalize_obs=True), env=Walk(), out=first, progress=False).policy
    flags = ["--init-policy", first, "--init-only", "actor", "--critic-hidden", 3, "--lr", 0]
    cli("train", WALK, *SMALL, *flags, "--total-timesteps", 32, "--out", second)
    assert distance(load_policy(second).params["actor"], policy.params["actor"]) == 0

    (second / "checkpoints").rename(tmp_path / "aside")
    (second / "policy.npz").unlink()
    assert distance(resume(second, env=Walk()).policy.params["actor"], policy.params["actor"]) == 0


def test_a_run_whose_environment_has_privileged_keys_resumes(tmp_path):
    class Secretive(Everything):
        privileged_obs = ("secret",)

    run(small(), env=Secretive(), out=tmp_path, progress=False)
    assert resume(tmp_path, env=Secretive(), total_timesteps=64, progress=False).updates == 2
