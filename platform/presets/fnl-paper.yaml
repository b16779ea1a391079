# fnl with the 2D network, 1,000 skies and recipe of Nagarajappa & Ma 2024, but split by sky (a day)
extends: fnl
sky: {lmax: 1024}
data: {train: 855, val: 95, test: 50}
model: {name: planar}
training:
  values_per_sky: 10
  epochs: 1000
  batch_size: 256
  learning_rate: 0.001
  loss: mae
  schedule: constant
  patience: 14
  augment: false
evaluation: {seen_skies: true}
