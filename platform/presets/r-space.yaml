# The optical depth and the tensor-to-scalar ratio behind an unknown Galaxy, from LiteBIRD's 15 channels
# The Galactic cut keeps 60% of the sky, and stands in for a mask: set instrument.mask.path to use that.
seed: 1
sky:
  model: cmb
  fields: QU
  nside: 16
  cosmology: planck2018
  lensing: true
  hold: As_exp_minus_2tau
  priors: {tau: [0.03, 0.09], r: [0, 0.01]}
instrument:
  channels:
    - {frequency_ghz: 40, noise: {uk_arcmin: 37.42}}
    - {frequency_ghz: 50, noise: {uk_arcmin: 33.46}}
    - {frequency_ghz: 60, noise: {uk_arcmin: 21.31}}
    - {frequency_ghz: 68, noise: {uk_arcmin: 16.87}}
    - {frequency_ghz: 78, noise: {uk_arcmin: 12.07}}
    - {frequency_ghz: 89, noise: {uk_arcmin: 11.3}}
    - {frequency_ghz: 100, noise: {uk_arcmin: 6.56}}
    - {frequency_ghz: 119, noise: {uk_arcmin: 4.58}}
    - {frequency_ghz: 140, noise: {uk_arcmin: 4.79}}
    - {frequency_ghz: 166, noise: {uk_arcmin: 5.57}}
    - {frequency_ghz: 195, noise: {uk_arcmin: 5.85}}
    - {frequency_ghz: 235, noise: {uk_arcmin: 10.79}}
    - {frequency_ghz: 280, noise: {uk_arcmin: 13.8}}
    - {frequency_ghz: 337, noise: {uk_arcmin: 21.95}}
    - {frequency_ghz: 402, noise: {uk_arcmin: 47.45}}
  mask: {galactic_cut_deg: 23.5}
  foregrounds: [{model: galaxy}]
data: {train: 12000, val: 1500, test: 1500, keep: summaries}
model: {name: cleaning}
training: {epochs: 30, batch_size: 256, learning_rate: 0.004, weight_decay: 0.2}
