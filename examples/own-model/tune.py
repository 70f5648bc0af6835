"""`python tune.py STEPS` fine-tunes the policy on its own successful rollouts, into the bundle `tuned`."""

import sys

import torch
from policy import Policy
from sbfm_train.adapt import fine_tune
from score import roll_out

policy = Policy()
policy.load_state_dict(torch.load("policy.pt"))
played, _ = roll_out(range(10_000, 10_500))
episodes = [data for outcome, data in played if outcome.success]
fine_tune(policy, "original", episodes, "tuned", every=2, steps=int(sys.argv[1]))
