# One method of each kind, small enough for three seeds on two cores. Give --data.
image_size: 64
steps: 150
methods:
  - erm
  - adain-dg
  # Its source model is then erm's.
  - {plugin: plr, name: plr, steps: 30}
out: runs/pacs-short
