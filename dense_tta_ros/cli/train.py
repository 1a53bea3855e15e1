"""dense-tta train"""

from argparse import Namespace

import torch

from dense_tta_ros.cli.training_options import read_examples, seeded_on_device, workload
from dense_tta_ros.engine.host import LOG
from dense_tta_ros.frame import Sample
from dense_tta_ros.inference.backbone import CompiledBackbone
from dense_tta_ros.models.camera.dino import HEADS, dino_model, load_backbone
from dense_tta_ros.models.completion.checkpoint import (
    FAMILIES,
    Checkpoint,
    load_checkpoint,
    save_checkpoint,
)
from dense_tta_ros.models.completion.costdcnet import CostDcNet
from dense_tta_ros.models.files import ModelFile, read_model_file, restore, write_model_file
from dense_tta_ros.models.losses import MAX_TARGET_M
from dense_tta_ros.runtime import onnx_graphs
from dense_tta_ros.runtime.devices import has_fast_bf16
from dense_tta_ros.runtime.flat import fingerprint
from dense_tta_ros.settings import load_settings
from dense_tta_ros.training.batches import TrainingSet
from dense_tta_ros.training.heads import train_head
from dense_tta_ros.training.source import train
from dense_tta_ros.training.views import ViewSet

BATCH_SIZES = {"cpu": 6, "cuda": 32}
STEPS_AND_SCENES = {"completion": (16_000, 1200), "depth": (3300, 300), "segmentation": (4500, 120)}


def run(options: Namespace) -> None:
    settings = load_settings({"task": options.task or "completion", **dict(options.set)})
    task, out = settings.spec, options.out
    device, rng = seeded_on_device(settings)
    steps, scenes = workload(options, *STEPS_AND_SCENES[task.name])
    batch = options.batch or BATCH_SIZES[device.type]
    start = "" if options.model == "packaged" else options.model

    if task.needs_ranges:
        family = FAMILIES.get(options.model.lower() or "planenet")
        model = family() if family else load_checkpoint(start).model
        real = [example.sample for example in read_examples(options, settings, [""])]
        if family and isinstance(model, CostDcNet):
            model.range_m.fill_(_range_m(real))
            print(f"CostDCNet's planes reach {model.range_m:.1f} m")
        data = TrainingSet.build(real, scenes, rng, device)
        train(
            model, data, steps, batch, rng, device, lambda: save_checkpoint(Checkpoint(model), out)
        )
        print(f"Wrote {out}. CAPR can adapt it once `dense-tta prepare` has run on it.")
        return

    examples = read_examples(options, settings, options.labels)
    quality, backbone = "fast" if settings.quality == "fast" else "full", load_backbone()
    name = next(x for x, head in HEADS.items() if (head.task, head.quality) == (task, quality))
    camera_model = dino_model(HEADS[name], backbone.embeddings, backbone.encoder.layer)
    (head,) = camera_model.network.head_layers()
    if options.model:
        restore(head, read_model_file(task, start, quality).model)
    views = ViewSet.build(HEADS[name], examples, scenes, rng, device)
    bf16 = has_fast_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"

    def save() -> None:
        write_model_file(ModelFile(name, head.state_dict(), {}, {}), out)

    compiled = None
    if device.type == "cpu" and settings.precision == "auto" and onnx_graphs.is_installed():
        identity = fingerprint(camera_model.eval().backbone_weights())
        compiled = CompiledBackbone(camera_model, identity, torch.get_num_threads(), None, LOG)
    tuning = quality == "fast" and bool(options.model)
    network = camera_model.network
    train_head(network, compiled, views, steps, batch, rng, device, bf16, save, tuning)
    print(f"Wrote {out}")


def _range_m(real: list[Sample]) -> float:
    """Return the depth of the farthest recorded point that could teach."""
    farthest_m = max((float(each.frame.sparse_depth_m.max()) for each in real), default=0)
    return min(farthest_m or MAX_TARGET_M, MAX_TARGET_M)
