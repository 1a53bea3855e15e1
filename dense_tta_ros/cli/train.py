"""dense-tta train"""

from argparse import Namespace

import numpy as np
import torch

from dense_tta_ros.data.readers import EXPECTED, find_recordings, open_source, read_samples
from dense_tta_ros.engine.hardware import choose_device
from dense_tta_ros.errors import InputError
from dense_tta_ros.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from dense_tta_ros.models.plane_net import PlaneNet
from dense_tta_ros.settings import Settings, load_settings
from dense_tta_ros.training.batches import TrainingSet
from dense_tta_ros.training.source import train

MAX_REAL_FRAMES = 2000  # they are held in memory


def run(options: Namespace) -> None:
    settings = load_settings(dict(options.set))
    device, rng = choose_device(settings.device), np.random.default_rng(settings.seed)
    torch.manual_seed(settings.seed)
    model = (
        load_checkpoint("" if options.model == "packaged" else options.model).model
        if options.model
        else PlaneNet()
    )
    data = load_training_set(options, settings, rng)
    train(
        model,
        data,
        options.steps,
        rng,
        device,
        lambda: save_checkpoint(Checkpoint(model), options.out),
    )
    print(f"Wrote {options.out}. CAPR can adapt it once `dense-tta prepare` has run on it.")


def load_training_set(
    options: Namespace, settings: Settings, rng: np.random.Generator
) -> TrainingSet:
    if options.out.exists():
        raise InputError(f"{options.out} exists already, and is left as it is")
    if not (options.sources or options.scenes):
        raise InputError("there is nothing to train on: name recordings or raise --scenes")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    sources = []
    for root in options.sources:
        if not (paths := find_recordings(root)):
            raise InputError(f"{root} neither is nor holds {EXPECTED}")
        sources += [open_source(path, dict(options.topic)) for path in paths]
    stride = 1 + sum(source.frames for source in sources) // MAX_REAL_FRAMES
    samples = (sample for source in sources for sample in read_samples(source, settings.sensors))
    real = [sample for index, sample in enumerate(samples) if index % stride == 0]
    print(f"{len(real)} recorded frames and {options.scenes} simulated scenes")
    return TrainingSet.build(real, options.scenes, rng)
