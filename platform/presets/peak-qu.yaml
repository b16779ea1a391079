# The positions of the E and B peaks, from Q and U (Krachmalnicoff & Tomasi 2019, Table 2)
seed: 1
sky:
  model: peak
  fields: QU
  nside: 16
  priors: {ell_p_e: [5, 20], ell_p_b: [5, 20]}
data: {train: 60000, val: 3000, test: 10000}
model: {name: harmonic}
training: {epochs: 20, batch_size: 256}
