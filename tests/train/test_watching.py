"""`make_train(progress=True)`."""

import sys

import jax
import jax.numpy as jnp

from purejaxppo import make_train
from purejaxppo.train import watching
from tests.helpers import KEY, assert_same, small
from tests.toys import Walk


def test_nested_vmaps_share_one_bar_which_each_call_begins_anew(monkeypatch, capsys):
    monkeypatch.setattr(watching, "_LEAST_STEPS", 64)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    reports, report = [], watching.Watcher._report

    def spy(self, done, totals):
        reports.append((int(done), int(totals[2])))
        report(self, done, totals)

    monkeypatch.setattr(watching.Watcher, "_report", spy)

    def sweep(progress):
        train = make_train(small(5), env=Walk(), progress=progress)
        seeds = jax.vmap(lambda key, lr: train(key, lr=lr), (0, None))
        return jax.jit(
            lambda: jax.vmap(seeds, (None, 0))(jax.random.split(KEY, 3), jnp.array([0.1, 0.2]))
        )

    watched, quiet = sweep(True), sweep(False)
    assert "callback" not in quiet.lower().as_text()
    for _ in range(2):
        out = jax.block_until_ready(watched())
        jax.effects_barrier()
        text, last = capsys.readouterr().out, out.metrics
        mean = last.episode_return_sum[..., -1].sum() / last.episode_count[..., -1].sum()
        assert text.count("\n") == 1
        assert text.rpartition("\r")[2].startswith("100%")
        assert f"960 steps, training return {mean:,.5g}" in text
    assert reports == [(1, 6), (2, 6), (4, 6), (5, 6)] * 2
    assert_same(out.policy.params, quiet().policy.params)
