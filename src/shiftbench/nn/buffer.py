"""Collecting a stream into groups of one size, however it is batched."""

from collections.abc import Iterator

import torch
from torch import Tensor


class Buffer:
    """Holds the images of a group that is not yet full."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.held: list[Tensor] = []

    def add(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The batch in parts that end where a group does, each with the group that it fills."""
        while len(images):
            room = self.size - sum(map(len, self.held))
            part, images = images[:room], images[room:]
            self.held.append(part.detach().clone())  # A camera may reuse the frame's memory.
            full = None
            if len(part) == room:
                full, self.held = torch.cat(self.held), []
            yield part, full
