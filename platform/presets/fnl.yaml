# Local f_NL from temperature maps at nside 64, where the Fisher bound is 47
# White noise of 27 µK·arcmin stands in for SMICA's: set instrument.noise.half_rings to use that.
seed: 1
sky:
  model: fnl
  fields: T
  nside: 64
  cosmology: wmap5
  priors: {fnl: [-50, 50]}
instrument:
  beam_arcmin: 5
  noise: {uk_arcmin: 27}
data: {train: 8000, val: 500, test: 2000}
model: {name: harmonic, filters: 0, triples: 4, width: 16, depth: 1}
training: {epochs: 200, batch_size: 256, learning_rate: 0.01}
