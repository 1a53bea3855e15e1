"""dense-tta prepare"""

from argparse import Namespace

from dense_tta_ros.cli.training_options import read_examples, seeded_on_device, workload
from dense_tta_ros.models.completion.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from dense_tta_ros.settings import load_settings
from dense_tta_ros.training.batches import TrainingSet
from dense_tta_ros.training.prepare import prepare_heads, prepare_proxy

STEPS, SCENES = 1000, 200


def run(options: Namespace) -> None:
    settings = load_settings(dict(options.set))
    device, rng = seeded_on_device(settings)
    model = load_checkpoint(options.model).model
    steps, scenes = workload(options, STEPS, SCENES)
    real = [example.sample for example in read_examples(options, settings, [""])]
    data = TrainingSet.build(real, scenes, rng, device)
    proxy, heads = (fit(model, data, steps, rng, device) for fit in (prepare_proxy, prepare_heads))
    save_checkpoint(Checkpoint(model, proxy, heads), options.out)
    print(f"Wrote {options.out}")
