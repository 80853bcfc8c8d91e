"""Methods x targets x seeds: the cells, running them, and the table of their results."""
