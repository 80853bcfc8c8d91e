# One method of each kind, in about two hours on two cores. Give --data.
methods: [erm, adain-dg, plr]
image_size: 112
out: runs/pacs-fast
