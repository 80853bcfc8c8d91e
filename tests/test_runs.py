"""The run folder, and what a fit decides."""

import csv
import json
import shutil
import struct
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from helpers import assert_same_run, command, flags, weights, write_domain, write_image

import shiftbench
from shiftbench import InputError
from shiftbench.demodata.network import demo_backbone
from shiftbench.engine.selection import Selector
from shiftbench.nn import Encoder

pytestmark = pytest.mark.usefixtures("toys")


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("[!.]*")}


def test_a_run_folder_is_complete_and_repeatable(colours, capsys):
    run = shiftbench.fit("toy", **colours)
    assert capsys.readouterr().out == ""
    assert run.path.parent == Path("runs")
    assert {path.name for path in contents(run)} == {
        *("config.yaml", "run.json", "metrics.json", "predictions.csv", "report.html"),
        *("model.safetensors", "curves.csv", "per_class.csv", "selection.csv"),
    }
    assert list(run.predictions[0]) == ["path", "prediction", "score"]
    right = [Path(row["path"]).parent.name == row["prediction"] for row in run.predictions]
    assert (run.metrics["n"], run.metrics["accuracy"]) == (39, sum(right) / 39)
    assert_same_run(run, shiftbench.fit(config=run.path / "config.yaml", out="again"))
    assert not weights(shiftbench.fit("toy", **colours, seed=1))["head.weight"].equal(
        weights(run)["head.weight"]
    )


def test_a_finished_run_is_never_overwritten(colours):
    run = shiftbench.fit("toy", **colours, out="run")
    before = contents("run")
    assert shiftbench.fit("toy", **colours, out="run").metrics == run.metrics
    with pytest.raises(InputError, match="steps was 8, now 9"):
        shiftbench.fit("toy", **colours, out="run", steps=9)
    with pytest.raises(InputError, match="not an empty folder"):
        shiftbench.evaluate(run, colours["target"], out="run")
    for kept in ("predictions.csv", "curves.csv"):
        with pytest.raises(InputError, match="not from `predict`"):
            shiftbench.predict(run, colours["target"], out=run.path / kept)
    write_image(colours["source"] / "red/0.png", (90, 90, 90))
    with pytest.raises(InputError, match="have changed"):
        shiftbench.fit("toy", **colours, out="run")
    with pytest.raises(InputError, match="not a run folder"):
        shiftbench.fit("toy", **colours, out="data")
    assert contents("run") == before


@pytest.mark.parametrize(("rule", "step"), [("source-val", 4), ("last", 8)])
def test_the_checkpoint_is_chosen_on_source_validation(colours, monkeypatch, rule, step):
    figures, states = iter([0.5, 0.9, 0.8, 0.7]), {}

    def validate(self, module, *_):
        states[module.global_step] = module.head.weight.detach().clone()
        return {"accuracy": next(figures)}

    monkeypatch.setattr(Selector, "_measure", validate)
    run = shiftbench.fit("toy", **colours, select=rule, method={"plain": True})
    assert weights(run)["head.weight"].equal(states[step])
    assert (run.record["selection"], run.record["stages"]["first"]["kept"]) == (rule, step)
    assert run.metrics["source_val_accuracy"] == {4: 0.9, 8: 0.7}[step]


def test_other_classes_are_predicted_and_counted_but_not_scored(colours):
    run = shiftbench.fit("toy", **colours, known=2, steps=20)
    assert [run.metrics[key] for key in ("n", "n_other_classes", "accuracy")] == [26, 13, 1]
    assert len(run.predictions) == 39
    assert "13 target images are of classes" in run.report.read_text()


def test_users_text_stays_text():
    names = ["=1+cmd", "<img src=x onerror=y>"]
    run = shiftbench.fit("toy", source=write_domain("<b>", names), target=write_domain("t", names))
    page = run.report.read_text()
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert "<b>" not in page
    with (run.path / "per_class.csv").open() as file:
        assert {row["class"] for row in csv.DictReader(file)} == {"'=1+cmd", names[1]}


def test_a_module_left_in_eval_mode_trains_in_train_mode(colours):
    run = shiftbench.fit("toy", **colours, method={"left_in_eval_mode": True})
    assert_same_run(run, shiftbench.fit("toy", **colours))


@pytest.mark.parametrize("frozen", [True, False])
def test_the_batch_norm_policy_holds(tiny, frozen):
    run = shiftbench.fit("erm", **tiny, precision=32, method={"freeze_bn": frozen})
    start = weights(demo_backbone())["bn1.running_mean"]
    assert weights(run)["encoder.net.bn1.running_mean"].equal(start) == frozen
    (alone,) = shiftbench.predict(run, run.predictions[0]["path"]).predictions
    assert alone["score"] == pytest.approx(float(run.predictions[0]["score"]), abs=1e-5)


def test_float16_scales_its_loss(tiny):
    half, full = (shiftbench.fit("erm", **tiny, precision=bits, select="last") for bits in (16, 32))
    assert half.record["precision"] == "16-mixed"
    assert torch.allclose(weights(half)["head.weight"], weights(full)["head.weight"], atol=3e-3)


def test_init_starts_from_another_runs_backbone(tiny):
    first = shiftbench.fit("erm", **tiny)
    second = shiftbench.fit(
        "probe", source=tiny["source"], target=tiny["target"], init=first, known=2
    )
    assert weights(second)["encoder.net.bn1.weight"].equal(weights(first)["encoder.net.bn1.weight"])
    assert second.record["config"]["image_size"] == 32
    with pytest.raises(InputError, match="does not fit"):
        shiftbench.fit("faster-rcnn", init=first)


def test_a_run_outlives_its_backbone_folder(tiny):
    shutil.copytree(demo_backbone(), "net")
    run = shiftbench.fit("erm", **(tiny | {"backbone": "net"}))
    shutil.rmtree("net")
    assert shiftbench.evaluate(run, tiny["target"]).metrics["accuracy"] == run.metrics["accuracy"]


def test_weights_that_cannot_be_loaded_are_an_error(tiny):
    with pytest.raises(InputError, match="Cannot load the pretrained weights"):
        shiftbench.fit("erm", **(tiny | {"backbone": "resnet14t.c3_in1k"}))
    shutil.copytree(demo_backbone(), "net")
    partial = {name: tensor for name, tensor in weights("net").items() if "layer3" not in name}
    safetensors.torch.save_file(partial, "net/partial")
    Path("net/partial").replace("net/model.safetensors")
    for plugin in ("erm", "faster-rcnn"):
        with pytest.raises(InputError, match="Cannot load the pretrained weights"):
            shiftbench.fit(plugin, backbone="net")


def test_features_are_cached_until_an_image_or_a_weight_changes(tiny, monkeypatch):
    monkeypatch.setenv("SHIFTBENCH_CACHE", str(Path("cache").absolute()))
    net = Path("net")
    net.mkdir()
    safetensors.torch.save_file(
        timm.create_model("test_resnet").state_dict(), net / "model.safetensors"
    )
    (net / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": {}})
    )
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: seen.append(len(x)) or forward(self, x))

    def embedded(seed):
        seen.clear()
        shiftbench.fit("probe", **(tiny | {"backbone": net, "seed": seed}))
        return sum(seen)

    assert (embedded(0), embedded(1)) == (69, 0)
    write_image(tiny["target"] / "red/0.png", (90, 90, 90))
    assert embedded(2) == 1
    safetensors.torch.save_file(
        timm.create_model("test_resnet").state_dict(), net / "model.safetensors"
    )
    assert embedded(3) == 69


def wandb_records(path):
    """An offline run's log: LevelDB framing, in 32 KiB blocks, around protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, record = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, place)
        record += content[place + 7 : place + 7 + length]
        place += 7 + length
        place += -place % 2**15 if -place % 2**15 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_wandb_gets_one_run_for_each_run(colours):
    runs = [shiftbench.fit("toy", **colours, logger="wandb", seed=seed) for seed in (0, 1)]
    for seed, run in enumerate(runs):
        (log,) = run.path.glob("wandb/offline-run-*/*.wandb")
        records = list(wandb_records(log))
        (start,) = (record.run for record in records if record.HasField("run"))
        assert start.run_id == run.record["id"]
        assert {item.key: item.value_json for item in start.config.update}["seed"] == str(seed)
        logged = {item.key or item.nested_key[0] for r in records for item in r.history.item}
        assert {"first/loss", "first/accuracy", "second/val_accuracy", "examples"} <= logged
        summary = {item.key: item.value_json for r in records for item in r.summary.update}
        assert float(summary["accuracy"]) == run.metrics["accuracy"]
        assert list(log.parent.glob("files/media/images/*"))


def test_a_quiet_fit_prints_no_library_chatter(colours):
    done = command("fit", *flags(plugin="toy", **colours))
    assert (done.returncode, done.stderr) == (0, "")


def test_compile_traces_the_training_step_once_and_changes_no_result(tiny, monkeypatch):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    plain = shiftbench.fit("erm", **tiny)
    assert not graphs
    assert_same_run(plain, shiftbench.fit("erm", **tiny, compile=True))
    assert len(graphs) == 1
