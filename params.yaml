format: 1

# The study that `dvc repro` runs: quickstart, real-shifts, open-set, office, layers, leaderboard,
# label-shift, alexnet, paper, or one of your own below.
# `make run STUDY=office` sets it.
study: quickstart

# Settings that win over the study's own, such as `steps: 1000` or `seeds: [0]`. An empty one, or
# `inherit`, changes nothing: it is listed so that `dvc exp run -S overrides.steps=1000` finds it.
overrides:
  experiments:
  tasks:
  methods:
  seeds:
  workers:
  backbone:
  weights: inherit
  cut: inherit
  bottleneck:
  holdout:
  thorough:
  steps:
  batch_size:
  learning_rate:
  pretrained_rate:
  bias_rate:
  momentum:
  nesterov:
  weight_decay:
  augment:
  precision:
  compile:
  device:
  ida:
    layer:
    consistency:
    beta:
    margin:
    reversal:
    learn_gate:
    certainty:
    hidden:

# Your own studies. docs/paper.md has an example.
studies: {}
