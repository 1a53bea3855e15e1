"""Models from the Hugging Face hub or a local folder. Only safetensors weights are read."""

import contextlib
from pathlib import Path
from typing import Any

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.attention import attention

ATTENTION = "dense_tta"
PATTERNS = ["config.json", "preprocessor_config.json", "model*.safetensors*"]


class UnreachableModelError(InputError):
    """A model is neither cached nor downloadable."""


def model_folder(name: str) -> Path:
    """Return the folder of `OWNER/NAME[@REVISION]`, downloading it if it is not in the cache."""
    import huggingface_hub

    repository, _, revision = name.partition("@")

    def snapshot(cached: bool) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                repository,
                revision=revision or None,
                allow_patterns=PATTERNS,
                local_files_only=cached,
            )
        )

    with contextlib.suppress(OSError, ValueError):
        folder = snapshot(cached=True)
        if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
            return folder
    try:
        return snapshot(cached=False)
    except Exception as error:  # the hub's client lets its HTTP library's own types through
        reason = str(error).strip().partition("\n")[0]
        raise UnreachableModelError(
            f"model {repository} is not on this machine, and could not be downloaded: {reason}"
        ) from None


def use_our_attention() -> dict[str, Any]:
    """Return the option that gives one of transformers' models our attention."""
    import transformers

    transformers.AttentionInterface.register(ATTENTION, attention)
    return {"attn_implementation": ATTENTION}


def from_pretrained(class_name: str, folder: Path, **options: Any) -> Any:
    """Load one of transformers' models in fp32. It would fill absent weights with random ones."""
    import transformers
    from safetensors import SafetensorError

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network, report = getattr(transformers, class_name).from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **options
        )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{folder} has no usable safetensors weights, and pickles are not read (transformers' "
            f"save_pretrained converts one that you trust): {error}"
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}")
    return network.float().eval()
