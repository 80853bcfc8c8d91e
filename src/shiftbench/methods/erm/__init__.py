"""Empirical risk minimisation: fine-tune every layer on the pooled sources."""

from shiftbench import Plugin
from shiftbench.recipes import CLASSIFIER_PRESETS, ClassifierConfig

plugin = Plugin(
    api_version=1,
    summary="Source-only training of every layer",
    task="classification",
    setting="source-only",
    config=ClassifierConfig,
    model="shiftbench.tasks:ClassifierModule",
    stages="shiftbench.methods.erm.stages:build",
    minutes=10,
    presets=CLASSIFIER_PRESETS,
    in_demo=True,
)
