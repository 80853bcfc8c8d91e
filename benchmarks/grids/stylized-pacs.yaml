# Cappio Borlino et al. (2020), PACS with ResNet-18. Give --data.
preset: paper
benchmark: pacs
methods:
  - erm
  - {plugin: adain-dg, name: stylized}
  - {plugin: adain-dg, name: rotation, method.variant: rotation, method.p: 0}
  - {plugin: adain-dg, name: stylized rotation, method.variant: rotation}
  - {plugin: adain-dg, name: dg-mmld, method.variant: dg-mmld, method.p: 0}
  - {plugin: adain-dg, name: stylized dg-mmld, method.variant: dg-mmld}
  - {plugin: adain-dg, name: epi-fcr, method.variant: epi-fcr, method.p: 0}
  - {plugin: adain-dg, name: stylized epi-fcr, method.variant: epi-fcr}
  - {plugin: adain-dg, name: ddaig, method.variant: ddaig, method.p: 0}
  - {plugin: adain-dg, name: stylized ddaig, method.variant: ddaig}
  - {plugin: adain-dg, name: mixup, method.variant: mixup}
  - {plugin: adain-dg, name: feature-mixup, method.variant: feature-mixup}
out: runs/stylized-pacs
