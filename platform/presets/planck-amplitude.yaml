# The amplitude of the large-scale temperature spectrum, for Planck's SMICA map at nside 16
# The Galactic cut stands in for Planck's common mask: set instrument.mask.path to use that.
seed: 1
sky:
  model: cmb
  fields: T
  nside: 16
  cosmology: planck2018
  priors: {amplitude: [0.5, 1.5]}
instrument:
  beam_arcmin: 640
  pixel_window: true
  mask: {galactic_cut_deg: 20}
  remove_dipole: true
  regularising_noise: 1.0
data: {train: 50000, val: 5000, test: 10000}
model: {name: harmonic}
training: {epochs: 8, batch_size: 256, weight_decay: 0.1}
