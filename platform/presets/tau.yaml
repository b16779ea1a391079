# The optical depth to reionisation, from noiseless Q and U (Krachmalnicoff & Tomasi 2019, 6.2)
seed: 1
sky:
  model: cmb
  fields: QU
  nside: 16
  cosmology: planck2018
  hold: As
  lensing: false
  priors: {tau: [0.03, 0.08]}
data: {train: 50000, val: 5000, test: 10000}
model: {name: harmonic}
training: {epochs: 10, batch_size: 256, weight_decay: 0.1}
