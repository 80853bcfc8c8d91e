# COW, from ROD to ARID. Give --data.
preset: paper
benchmark: rod
methods:
  - {plugin: cow, name: nno, method.variant: nno}
  - cow
out: runs/cow-rod
