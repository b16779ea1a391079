# The tensor-to-scalar ratio from Q and U on a fifth of the sky, with no foregrounds
# The cap stands in for a survey's patch: set instrument.mask.path to use that.
seed: 1
sky:
  model: cmb
  fields: QU
  nside: 64
  cosmology: planck2018
  priors: {r: [0, 0.04]}
  nuisance: {a_lens: [0.2, 0.7]}
instrument:
  beam_arcmin: 30
  noise: {uk_arcmin: 3}
  mask: {fsky: 0.2}
data: {train: 2000, val: 1000, test: 2000, keep: summaries}
model: {name: harmonic, lmin: 30, filters: 16, width: 32, depth: 1}
training: {epochs: 150, batch_size: 256, weight_decay: 0.1}
search:
  training: {batch_size: [256, 512], loss: posterior, weight_decay: [0.1, 0.03, 0.3]}
