# Handwritten digits at random places on the sphere (Krachmalnicoff & Tomasi 2019, section 5)
# Set sky.path to a folder of MNIST's files, or they are downloaded once.
seed: 1
sky:
  model: images
  nside: 16
  images: {merge: {9: 6}}  # once rotated, a 9 is a 6
  priors: {digit: [0, 8]}
data: {train: 200000, val: 10000, test: 10000}
model: {name: resnet, align: true, coarsen: 1, stages: 2, hidden: 256}
training: {epochs: 3, batch_size: 64, learning_rate: 0.003, weight_decay: 0.05}
