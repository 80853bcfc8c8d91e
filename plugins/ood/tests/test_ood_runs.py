import json
from pathlib import Path

import open_clip
import pytest
import safetensors.torch
import timm
import torch
from helpers import weights, write_domain, write_file, write_image
from PIL import Image

import shiftbench
from shiftbench import InputError
from shiftbench.demodata.network import demo_backbone
from shiftbench.nn import Encoder
from shiftbench.tasks.open_set import OpenSetTask
from shiftbench_ood import splits
from shiftbench_ood.clip import prompt_for
from shiftbench_ood.config import FEATURE_SCORERS, TUNED_SCORERS
from shiftbench_ood.tracks import run_tracks


@pytest.fixture
def small():
    data = {"source": write_domain("s", count=5), "target": write_domain("t", count=4)}
    return {**data, "known": 2, "image_size": 32, "steps": 3, "batch_size": 4, "precision": 32}


def test_every_scorer_reports_and_the_steady_ones_separate_unseen_digits():
    source, *_ = OpenSetTask().demo().source
    rotated = source.with_name("rotated")
    method = {"variant": "tuned", "lr": 1e-3, "head_lr_factor": 3, "flip": False}
    method |= {"odin_step": 1e-3, "mahalanobis_step": 1e-3}
    data = {"source": [source, rotated], "target": rotated.with_name("printed"), "known": 6}
    run = shiftbench.fit("ood", **data, backbone="demo", image_size=48, steps=60, method=method)
    assert {f"{name}_auroc" for name in TUNED_SCORERS} <= set(run.metrics)
    # After so short a tuning, ODIN and GradNorm can land near chance.
    for name in (*FEATURE_SCORERS, "msp", "max_logit", "energy"):
        assert run.metrics["auroc" if name == "knn_norm" else f"{name}_auroc"] > 0.55, name
    assert "unknown" in {row["prediction"] for row in run.predictions}


def test_five_images_a_class_still_give_a_usable_threshold(small):
    run = shiftbench.fit("ood", **small, backbone="demo")
    assert run.metrics["hos"] > 0.7
    assert "cross-validated" in " ".join(run.notes)


def test_wise_ft_averages_the_backbones(small):
    options = {**small, "backbone": "demo", "accelerator": "cpu"}
    tuned, wise = (
        weights(
            shiftbench.fit(
                "ood", **options, method={"variant": name, "scorers": ["knn"], "lr": 0.01}
            )
        )
        for name in ("tuned", "wise-ft")
    )
    start = weights(demo_backbone())
    for name in ("bn1.weight", "bn1.running_mean"):
        saved = f"encoder.net.{name}"
        assert not torch.allclose(tuned[saved], start[name])
        torch.testing.assert_close(wise[saved], (tuned[saved] + start[name]) / 2)


def test_ash_is_not_used_on_a_transformer(small):
    config = {"architecture": "test_vit", "pretrained_cfg": {"fixed_input_size": True}}
    write_file("vit/config.json", json.dumps(config))
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "vit/model.safetensors")
    run = shiftbench.fit("ood", **small, backbone="vit", method={"variant": "tuned"})
    assert "ash_auroc" not in run.metrics
    assert "'ash' is left out" in " ".join(run.notes)
    with pytest.raises(InputError, match="rectified"):
        shiftbench.fit(
            "ood", **small, backbone="vit", method={"variant": "tuned", "scorers": ["ash"]}
        )
    with pytest.raises(InputError, match=r"needs --method\.variant tuned"):
        shiftbench.fit("ood", method={"scorers": ["ash"]})


def test_mcm_agrees_with_open_clip_used_directly(small):
    tower = {"width": 32, "layers": 1}
    vision, text = (
        {**tower, "image_size": 32, "patch_size": 8, "head_width": 16},
        {**tower, "heads": 2},
    )
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}
    write_file("clip/open_clip_config.json", json.dumps({"model_cfg": config}))
    method = {"variant": "clip", "clip": "clip", "scorers": ["mcm"]}
    with pytest.raises(InputError, match="Cannot load the CLIP"):
        shiftbench.fit("ood", **small, method=method, out="none")
    safetensors.torch.save_file(
        open_clip.CLIP(**config).state_dict(), "clip/open_clip_model.safetensors"
    )
    row = shiftbench.fit("ood", **small, method=method).predictions[0]
    model, _, prepare = open_clip.create_model_and_transforms("local-dir:clip")
    pixels = prepare(Image.open(row["path"]).resize((32, 32), Image.Resampling.BILINEAR))[None]
    tokens = open_clip.get_tokenizer("local-dir:clip")(
        ["a photo of a blue.", "a photo of a green."]
    )
    cosines = model.eval().encode_image(pixels, True) @ model.encode_text(tokens, True).T
    assert float(row["score"]) == pytest.approx(cosines.softmax(1).max().item(), abs=1e-5)
    assert prompt_for("car_interior/backseat", "a {}.") == "a backseat car interior."


def test_the_tracks_embed_each_image_once(monkeypatch):
    for domain in "abc":
        write_domain(f"data/{domain}", ["blue", "green", "grey", "red"], 6)
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: seen.extend(x) or forward(self, x))
    rows = run_tracks("data", "out", orders=2, backbone="demo", image_size=24)
    assert len(seen) == len(torch.stack(seen).unique(dim=0)) <= 72
    assert len(rows) == 3 * len(FEATURE_SCORERS)
    assert all(row["auroc"] > 0.9 for row in rows if row["scorer"] == "prototypes")
    assert len(Path("out/cells.csv").read_text().split()) == 1 + 2 * (3 + 6 + 3) * 4


@pytest.mark.parametrize(
    ("dataset", "key", "identifier", "path"),
    [
        ("dtd", "0;banded", 7, "images/banded/banded_0007.jpg"),
        ("patternnet", "0;oil_well", 7, "images/oil_well/oilwell007.jpg"),
        ("sun", "0;church/indoor", "abc", "c/church/indoor/sun_abc.jpg"),
        ("stanford_cars", "0;Audi", 7, "cars_test/00007.jpg"),
        ("domainnet", "0;axe,012;real", 7, "real/axe/real_012_000007.jpg"),
        ("domainnet", "0;axe,012;quickdraw", 77, "quickdraw/axe/77.png"),
    ],
)
def test_ooddb_paths(dataset, key, identifier, path):
    for split in ("train", "test"):
        write_file(f"{dataset}/{split}_o0.json", json.dumps({key: [identifier]}))
    ((domain,),) = (order.values() for order in splits.ooddb(Path(dataset), Path("root"), 1, True))
    assert [sample.path for sample in domain.test] == [f"root/{path}"]


@pytest.mark.parametrize(("repair", "count"), [(True, 3), (False, 4)])
def test_the_faulty_textures_split(repair, count):
    known = {"0;dotted": [1, 2], "1;banded": [1, 2]}
    test = {"0;dotted": [3], "1;banded": [3], "0;polka-dotted": [3], "2;polka-dotted": [3]}
    for split, content in (("train", known), ("test", test)):
        write_file(f"dtd/{split}_o0.json", json.dumps(content))
    for name in ("dotted", "banded", "polka-dotted"):
        for number in (1, 2, 3):
            write_image(f"root/images/{name}/{name}_{number:04}.jpg")
    run_tracks("root", "out", ooddb="dtd", orders=1, repair=repair, backbone="demo", image_size=24)
    assert shiftbench.Run("out/order-0/from-0").metrics["n"] == count
