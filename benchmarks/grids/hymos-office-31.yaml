# HyMOS, from all other domains, with the usual known classes. Give --data.
preset: paper
benchmark: office-31
methods: [hymos]
out: runs/hymos-office-31
