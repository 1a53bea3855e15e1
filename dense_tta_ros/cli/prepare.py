"""dense-tta prepare"""

from argparse import Namespace

import numpy as np
import torch

from dense_tta_ros.cli.train import load_training_set
from dense_tta_ros.engine.hardware import choose_device
from dense_tta_ros.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from dense_tta_ros.settings import load_settings
from dense_tta_ros.training.prepare import prepare


def run(options: Namespace) -> None:
    settings = load_settings(dict(options.set))
    device, rng = choose_device(settings.device), np.random.default_rng(settings.seed)
    torch.manual_seed(settings.seed)
    model = load_checkpoint(options.model).model
    proxy = prepare(model, load_training_set(options, settings, rng), options.steps, rng, device)
    save_checkpoint(Checkpoint(model, proxy), options.out)
    print(f"Wrote {options.out}")
