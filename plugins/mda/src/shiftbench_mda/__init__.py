"""Latent domain discovery with mDA layers (Mancini et al., 2018, 2019)."""

from pydantic import Field

from shiftbench import Plugin
from shiftbench.recipes import SHORT_ADAPTATION, AdaptConfig, adapt_presets


class MDAConfig(AdaptConfig):
    """The hidden domains, and the weights of the loss."""

    domains: int = Field(3, ge=1, description="Hidden source domains (k); 1 is DIAL.")
    known_share: float = Field(
        0, ge=0, le=1, description="Share of the source images whose domain is revealed."
    )
    target_weight: float = Field(0.6, ge=0, description="Weight of the target's entropy (l_C).")
    assignment_weight: float = Field(0.1, ge=0, description="Of the assignments' entropy (l_E).")
    balance_weight: float = Field(0.1, ge=0, description="Of using every hidden domain (l_B).")
    domain_weight: float = Field(0.5, ge=0, description="Of the revealed domains' loss (l_D).")


plugin = Plugin(
    api_version=1,
    summary="Finds hidden domains in the source, and normalises each and the target apart",
    task="classification",
    setting="unlabelled-target",
    config=MDAConfig,
    model="shiftbench.tasks:ClassifierModule",
    stages="shiftbench_mda.stages:build",
    minutes=6,
    presets=adapt_presets(
        {
            "batch_size": 72,
            "steps": 600,
            "method": {
                "source_length": 1e-3,
                "adapt_optimizer": "sgd",
                "adapt_lr": 5e-4,
                "adapt_weight_decay": 1e-6,
                "adapt_schedule": "step",
                "drop_at": 0.75,
                "target_weight": 0.1,
                "balance_weight": 0.05,
            },
        },
        **SHORT_ADAPTATION,
    ),
)
