# The position of a peak in a temperature spectrum (Krachmalnicoff & Tomasi 2019, Table 1)
seed: 1
sky:
  model: peak
  fields: T
  nside: 16
  priors: {ell_p: [5, 20]}
data: {train: 40000, val: 3000, test: 10000}
model: {name: harmonic}
training: {epochs: 20, batch_size: 256}
