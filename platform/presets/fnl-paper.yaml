# fnl with the 2D network, 1,000 skies and recipe of Nagarajappa & Ma 2024, but split by sky (days)
# Each epoch sees every training sky at a fresh f_NL, so ten epochs are one of the paper's.
extends: fnl
sky: {lmax: 1024}
data: {train: 855, val: 95, test: 50}
model: {name: planar}
training: {epochs: 10000, batch_size: 256, learning_rate: 0.001, loss: mae, schedule: constant, patience: 140}
