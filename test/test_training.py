import numpy as np
import torch

from dense_tta_ros.cli.main import main
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.methods.losses import supervised_loss
from dense_tta_ros.models.checkpoint import load_checkpoint
from dense_tta_ros.models.plane_net import PlaneNet
from dense_tta_ros.settings import load_settings
from dense_tta_ros.training.batches import TrainingSet


def test_train_then_prepare_give_a_better_model_that_capr_adapts(
    drive_bag, drive, tmp_path, capsys
):
    trained, prepared = (str(tmp_path / f"{name}.safetensors") for name in ("trained", "prepared"))
    common = [str(drive_bag), "--scenes", "2", "--steps"]
    assert main(["train", *common, "50", "--out", trained]) == 0
    assert main(["train", *common, "1", "--out", trained]) == 2
    assert main(["bench", str(drive_bag), "--model", trained, "--out", str(tmp_path)]) == 2
    errors = capsys.readouterr().err
    assert "exists already" in errors
    assert "run `dense-tta prepare`" in errors
    assert main(["prepare", *common, "5", "--model", trained, "--out", prepared]) == 0

    torch.manual_seed(0)
    batch = TrainingSet(drive, []).batch(24, np.random.default_rng(1), torch.device("cpu"))
    before, after = (
        supervised_loss(model.eval()(batch.image, batch.sparse_depth_m), batch.target_m).mean()
        for model in (PlaneNet(), load_checkpoint(prepared).model)
    )
    assert after < 0.9 * before
    assert Engine(load_settings({"model": prepared})).learn(drive[0].frame)
