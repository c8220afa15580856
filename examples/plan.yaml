# pgsim run --plan examples/plan.yaml -n 4 examples/train.py
seed: 7
faults:
  # The job rides this one out.
  - hang rank=1 step=2 for=2s
  - kind: kill
    rank: random
    step: 5
