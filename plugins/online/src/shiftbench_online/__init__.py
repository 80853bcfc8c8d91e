"""Adapting while predicting: ONDA, AdaBN, Tent, and OMLA for stereo depth."""

from dataclasses import replace

from shiftbench import Plugin
from shiftbench.recipes import CLASSIFIER_PRESETS
from shiftbench_online.config import AdaBNConfig, OMLAConfig, ONDAConfig, TentConfig

_PAPER = CLASSIFIER_PRESETS["paper"]

onda = Plugin(
    api_version=1,
    summary="Moves batch-norm statistics towards a stream, a few images at a time",
    task="classification",
    setting="stream",
    config=ONDAConfig,
    model="shiftbench_online.modules:ONDAModule",
    stages="shiftbench_online.modules:build_stream",
    presets={
        **CLASSIFIER_PRESETS,
        "paper": {
            **_PAPER,
            "method": {**_PAPER["method"], "buffer": 10, "guard": False, "source_share": 0},
        },
    },
)

tent = replace(
    onda,
    summary="Trains batch-norm scales and shifts on a stream, to make predictions confident",
    config=TentConfig,
    model="shiftbench_online.modules:TentModule",
    presets={
        **CLASSIFIER_PRESETS,
        "paper": {**_PAPER, "batch_size": 200, "method": {**_PAPER["method"], "guard": False}},
    },
)

adabn = replace(
    onda,
    summary="Replaces batch-norm statistics with the target's",
    setting="source-free",
    config=AdaBNConfig,
    model="shiftbench_online.modules:AdaBNModule",
    stages="shiftbench_online.modules:build_adabn",
    presets={
        **CLASSIFIER_PRESETS,
        "fast": {**CLASSIFIER_PRESETS["fast"], "select": "class-ami"},
        "paper": {
            **_PAPER,
            "select": "last",
            "method": {**_PAPER["method"], "guard": False, "source_shares": (0,)},
        },
    },
)

omla = Plugin(
    api_version=1,
    summary="Adapts a stereo network to a video without depth labels, at meta-learned rates",
    task="stereo",
    setting="stream",
    config=OMLAConfig,
    model="shiftbench_online.depth:OMLAModule",
    stages="shiftbench_online.depth:build",
    presets={
        "fast": {"image_size": 128, "batch_size": 4, "steps": 600, "order": "path"},
        "paper": {
            "image_size": 256,
            "batch_size": 8,
            "steps": 100_000,
            "order": "path",
            "method": {
                "width": 32,
                "reach": 96,
                "lr": 1e-4,
                "rate": 1e-4,
                "rate_lr": 1e-7,
                "statistics_rate": 0.01,
                "clips": 8,
                "clip_length": 5,
            },
        },
        "demo": {"image_size": 64, "steps": 300, "method": {"reach": 24}},
    },
)
