# Local f_NL at nside 16, with no beam or noise, where the Fisher bound is 189, in a few minutes
seed: 1
sky:
  model: fnl
  fields: T
  nside: 16
  cosmology: wmap5
  priors: {fnl: [-400, 400]}
data: {train: 16000, val: 2000, test: 5000}
model: {name: harmonic, filters: 0, triples: 4, width: 16, depth: 1}
training: {epochs: 60, batch_size: 256, learning_rate: 0.01}
