"""Starting from a user's own timm checkpoint."""

import argparse
from pathlib import Path

import pytest
import timm
import torch
from helpers import weights
from timm.models._hub import save_for_hf

import shiftbench
from shiftbench import InputError

NAMES = ["red", "blue", "green"]  # Not in the order that a source would give them.


@pytest.fixture
def net():
    net = timm.create_model("test_resnet", num_classes=3)
    with torch.no_grad():
        net.fc.bias.copy_(torch.tensor([100.0, 0, 0]))
    return net


def adapt(colours, **options):
    return shiftbench.fit("toy-source-model", target=colours["target"], image_size=32, **options)


def test_a_timm_folder_brings_its_classes_in_its_own_order(toys, colours, net):
    save_for_hf(net, "mine", {"label_names": NAMES}, safe_serialization=True)
    run = adapt(colours, init="mine")
    assert run.classes == tuple(NAMES)
    assert {row["prediction"] for row in run.predictions} == {"red"}
    assert weights(run)["encoder.net.conv1.0.weight"].equal(net.conv1[0].weight)


def test_a_file_from_timms_training_script_needs_its_model_and_classes_named(toys, colours, net):
    torch.save({"state_dict": net.state_dict(), "args": argparse.Namespace(lr=1)}, "last.pth.tar")
    given = {"init": "last.pth.tar", "backbone": "test_resnet", "known": NAMES}
    assert weights(adapt(colours, **given))["head.weight"].equal(net.fc.weight)
    for options, message in [
        ({"init": "last.pth.tar"}, "Name its model with --backbone"),
        (given | {"known": None}, "does not name its classes"),
        (given | {"known": NAMES[:2]}, "3 outputs, but 2 class names"),
        (given | {"backbone": "resnet18"}, "does not fit"),
    ]:
        with pytest.raises(InputError, match=message):
            adapt(colours, **options)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_checkpoint_never_runs_code(toys, colours):
    torch.save({"state_dict": Payload()}, "bad.pth")
    with pytest.raises(InputError, match="plain tensors"):
        adapt(colours, init="bad.pth", backbone="test_resnet", known=NAMES)
    assert not Path("ran").exists()
