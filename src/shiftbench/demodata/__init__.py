"""Demo data, made offline from scikit-learn's handwritten digits and Pillow's font."""

from shiftbench.demodata.domains import built_once, digit_domains, scene_domains

__all__ = ["built_once", "digit_domains", "scene_domains"]
