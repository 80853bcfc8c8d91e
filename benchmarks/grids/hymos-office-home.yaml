# HyMOS, from all other domains, with the usual known classes. Give --data.
preset: paper
benchmark: office-home
methods: [hymos]
out: runs/hymos-office-home
