# COW, from indoor to outdoor CORe50. Give --data.
preset: paper
benchmark: core50
methods:
  - {plugin: cow, name: nno, method.variant: nno}
  - cow
out: runs/cow-core50
