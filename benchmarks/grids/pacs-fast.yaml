# One method of each kind, at 112 px. Give --data.
methods: [erm, adain-dg, plr]
image_size: 112
out: runs/pacs-fast
