# A search on validation, then a model that is updated before each quarter of the test span, on a rolling window.
#   sb3-semioffline sweep examples/walk_forward.yml
algos: [hindsight]
envs: [Sp500Sample-v0]
seeds: [0, 1, 2]
folds: 4
update: true
window: 2500
search:
  trials: 8
  space:
    learning_rate: {low: 3e-3, high: 3e-2, log: true}
    risk_aversion: [10, 40, 80]
