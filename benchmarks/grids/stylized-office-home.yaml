# Cappio Borlino et al. (2020), Office-Home with ResNet-18. Give --data.
preset: paper
benchmark: office-home
methods:
  - erm
  - {plugin: adain-dg, name: stylized, method.p: 0.1}
  - {plugin: adain-dg, name: rotation, method.variant: rotation, method.p: 0}
  - {plugin: adain-dg, name: stylized rotation, method.variant: rotation, method.p: 0.1}
  - {plugin: adain-dg, name: dg-mmld, method.variant: dg-mmld, method.p: 0}
  - {plugin: adain-dg, name: stylized dg-mmld, method.variant: dg-mmld, method.p: 0.1}
  - {plugin: adain-dg, name: epi-fcr, method.variant: epi-fcr, method.p: 0}
  - {plugin: adain-dg, name: stylized epi-fcr, method.variant: epi-fcr, method.p: 0.1}
  - {plugin: adain-dg, name: ddaig, method.variant: ddaig, method.p: 0}
  - {plugin: adain-dg, name: stylized ddaig, method.variant: ddaig, method.p: 0.1}
  - {plugin: adain-dg, name: feature-mixup, method.variant: feature-mixup}
out: runs/stylized-office-home
