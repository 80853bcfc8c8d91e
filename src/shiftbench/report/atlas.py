"""A map of a survey's embeddings, for inline SVG."""

import numpy as np
import torch

from shiftbench.shift import Survey

_POINTS_A_SIDE = 600
_SIZE, _MARGIN = 400, 8


def atlas(survey: Survey) -> dict[str, list[list[float]]]:
    """The t-SNE positions of some source, target and seemingly unknown images, by group."""
    from sklearn.manifold import TSNE

    source, target = survey.source[:_POINTS_A_SIDE], survey.target[:_POINTS_A_SIDE]
    points = torch.cat([source, target]).numpy()
    mapper = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=400, random_state=0)
    places = mapper.fit_transform(points)
    places = (places - places.min(0)) / np.ptp(places, 0).clip(min=1e-9)
    ours, theirs = np.split(
        (_MARGIN + (_SIZE - 2 * _MARGIN) * places.astype(float)).round(1), [len(source)]
    )
    unknown = survey.unknown[:_POINTS_A_SIDE].numpy()
    groups = {
        "source": ours,
        "target": theirs[~unknown],
        "target, seemingly unknown": theirs[unknown],
    }
    return {name: found.tolist() for name, found in groups.items() if len(found)}
