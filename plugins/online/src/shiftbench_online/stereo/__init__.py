"""The stereo task: reading pairs, a small network, and scoring disparities."""
