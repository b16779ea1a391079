# Local, equilateral and orthogonal f_NL together, at nside 32 with no beam or noise
seed: 1
sky:
  model: fnl
  fields: T
  nside: 32
  cosmology: wmap5
  priors: {fnl: [-400, 400], fnl_equilateral: [-2400, 2400], fnl_orthogonal: [-1400, 1400]}
data: {train: 12000, val: 1000, test: 2000}
model: {name: harmonic, filters: 0, triples: 16, width: 32, depth: 1}
training: {epochs: 200, batch_size: 256, learning_rate: 0.01}
