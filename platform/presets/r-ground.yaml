# The tensor-to-scalar ratio behind an unknown Galaxy, from eight channels on a fifth of the sky
# The middle six are the Simons Observatory's small telescopes at their goal depth, and the ends stand
# for WMAP and Planck. The cap stands in for a survey's patch: set instrument.mask.path to use that.
seed: 1
sky:
  model: cmb
  fields: QU
  nside: 64
  cosmology: planck2018
  priors: {r: [0, 0.04]}
  nuisance: {a_lens: [0.2, 0.7]}
instrument:
  channels:
    - {frequency_ghz: 23, beam_arcmin: 52.8, noise: {uk_arcmin: 291}}
    - {frequency_ghz: 27, beam_arcmin: 91, noise: {uk_arcmin: 33, knee: 15, slope: 2.4}}
    - {frequency_ghz: 39, beam_arcmin: 63, noise: {uk_arcmin: 22, knee: 15, slope: 2.4}}
    - {frequency_ghz: 93, beam_arcmin: 30, noise: {uk_arcmin: 2.5, knee: 25, slope: 2.5}}
    - {frequency_ghz: 145, beam_arcmin: 17, noise: {uk_arcmin: 2.8, knee: 25, slope: 3}}
    - {frequency_ghz: 225, beam_arcmin: 11, noise: {uk_arcmin: 5.5, knee: 35, slope: 3}}
    - {frequency_ghz: 280, beam_arcmin: 9, noise: {uk_arcmin: 14, knee: 40, slope: 3}}
    - {frequency_ghz: 353, beam_arcmin: 4.9, noise: {uk_arcmin: 439}}
  mask: {fsky: 0.2}
  foregrounds: [{model: galaxy}]
data: {train: 1600, val: 600, test: 1500, keep: summaries}
model: {name: cleaning, lmin: 30, steps: 9}
training: {epochs: 800, batch_size: 256, learning_rate: 0.004, weight_decay: 0.2}
