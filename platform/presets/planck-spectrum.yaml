# The amplitude and tilt of the temperature spectrum, for Planck's SMICA map at nside 128
# The Galactic cut stands in for Planck's common mask: set instrument.mask.path to use that.
seed: 1
sky:
  model: cmb
  fields: T
  nside: 128
  cosmology: planck2018
  lensing: true
  priors: {amplitude: [0.9, 1.1], ns: [0.9, 1.03]}
instrument:
  beam_arcmin: 60
  pixel_window: true
  mask: {galactic_cut_deg: 15}
  remove_dipole: true
  regularising_noise: 2.0
data: {train: 4000, val: 1000, test: 1000, keep: summaries}
model: {name: harmonic, filters: 16, width: 32, depth: 1}
training: {epochs: 100, batch_size: 128, weight_decay: 0.1}
