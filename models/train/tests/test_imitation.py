from dataclasses import replace

import pytest
import torch
from sbfm_train.backbone.ticks import Ticks
from sbfm_train.runtime import sbfm
from sbfm_train.spill.regulation import DESIGN


@pytest.mark.parametrize(("repeats", "padded"), [(True, [4, 4, 5]), (False, [0, 4, 5])])
def test_a_context_never_reaches_into_the_episode_before(repeats, padded):
    ticks = Ticks(torch.arange(1.0, 6.0)[:, None], torch.zeros(5, 1, 1), torch.tensor([0, 1, 2, 0, 1]))
    context, tick = ticks.seen(torch.tensor([2, 4]), replace(DESIGN, history=3, pads_by_repeating=repeats))
    assert context[..., 0].tolist() == [[1, 2, 3], padded] and tick.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("model", "effort", "score", "baseline"),
    [("smoke", 0.04, "arrived", "wind"), ("spill-regulate", 0.03, "duty_factor", "pid")],
)
def test_a_short_run_does_better_than_a_plain_controller(train, tmp_path, model, effort, score, baseline):
    result = train(model, "--work", tmp_path, "--effort", effort)
    assert result.returncode == 0, result.stderr
    ours, theirs = (
        sbfm("eval", model, "--episodes", 50, *options)["scores"][score]
        for options in (["--bundle", tmp_path / model], ["--method", baseline])
    )
    assert ours > theirs
    assert not list(tmp_path.glob("*.npz")), "raw episodes are too large to keep"
