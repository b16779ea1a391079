# tau with the paper's own network, sizes and training recipe (hours on a laptop)
extends: tau
data: {train: 100000, val: 10000, test: 1000}
model: {name: nnhealpix}
training:
  epochs: 200
  batch_size: 32
  learning_rate: 0.001
  weight_decay: 0
  loss: mse
  schedule: plateau
  patience: 20
  augment: false
