# Local f_NL at nside 16, where the Fisher bound is 189, in a few minutes
extends: fnl
sky:
  nside: 16
  priors: {fnl: [-300, 300]}
data: {train: 16000, val: 2000, test: 5000}
training: {epochs: 60}
