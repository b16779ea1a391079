# Local, equilateral and orthogonal f_NL together, at nside 16 with no beam or noise
seed: 1
sky:
  model: fnl
  fields: T
  nside: 16
  cosmology: wmap5
  priors: {fnl: [-600, 600], fnl_equilateral: [-2400, 2400], fnl_orthogonal: [-2400, 2400]}
data: {train: 10000, val: 1000, test: 2000}
model: {name: harmonic, filters: 0, triples: 16, width: 32, depth: 1}
training: {epochs: 50, batch_size: 256, learning_rate: 0.01}
