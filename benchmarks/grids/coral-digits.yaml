# Morerio et al. (2018), from SVHN to MNIST, as folders of those names. Give --data.
preset: paper
source: svhn
target: mnist
image_size: 32
method: {flip: false}
methods: [deep-coral, meca]
out: runs/coral-digits
