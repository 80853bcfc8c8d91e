# Cappio Borlino et al. (2022), from Pascal VOC to three styles. Give --data.
preset: paper
benchmark: voc-artistic
target: [clipart, comic, watercolor]
methods:
  - faster-rcnn
  - {plugin: oshot, name: tran-baseline, method.variant: tran-baseline}
  - {plugin: oshot, name: oshot, method.variant: oshot}
  - {plugin: oshot, name: tran-oshot, method.variant: tran-oshot}
  - {plugin: oshot, name: meta-oshot, method.variant: meta-oshot}
  - {plugin: oshot, name: full-oshot, method.variant: full-oshot}
out: runs/oshot-artistic
