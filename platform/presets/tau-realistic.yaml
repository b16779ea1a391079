# The optical depth from two channels with a Galactic cut and uneven 1/f noise, about Planck's depth
seed: 1
sky:
  model: cmb
  fields: QU
  nside: 16
  cosmology: planck2018
  hold: As_exp_minus_2tau
  priors: {tau: [0.03, 0.09]}
instrument:
  channels:
    - frequency_ghz: 100
      beam_arcmin: 9.7
      noise: {uk_arcmin: 118, knee: 15, slope: 1, scan_contrast: 4}
    - frequency_ghz: 143
      beam_arcmin: 7.3
      noise: {uk_arcmin: 70, knee: 15, slope: 1, scan_contrast: 4}
  pixel_window: true
  mask: {galactic_cut_deg: 20}
data: {train: 40000, val: 5000, test: 10000}
model: {name: harmonic, filters: 16, width: 32, depth: 1}
training: {epochs: 8, batch_size: 256, weight_decay: 0.3}
