# Ahmed et al. (2022) and Mancini et al. (2019), PACS from three sources. Give --data.
preset: paper
benchmark: pacs
methods:
  - erm
  - plr
  - shot
  - mda
  - {plugin: mda, name: dial, method.domains: 1}
out: runs/adaptation-pacs
