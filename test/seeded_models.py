"""Tiny models of transformers' real classes, with seeded weights, saved as the hub has them."""

import torch
import transformers as tf

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
VIT = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
TAPS = {"out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
NECK = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 16, "initializer_range": 0.15}
PYRAMID = {
    "depths": [1] * 4,
    "hidden_sizes": [8, 16, 24, 32],
    "num_attention_heads": [1, 2, 2, 4],
    "decoder_hidden_size": 8,
    "initializer_range": 0.2,
}


def _dinov2():
    return tf.Dinov2Config(**VIT, **TAPS)


def segformer(labels=19):
    config = tf.SegformerConfig(**PYRAMID, num_labels=labels)
    return tf.SegformerForSemanticSegmentation(config), tf.SegformerImageProcessorPil()


def dpt():
    mean, std = ([255 * value for value in values] for values in IMAGENET.values())
    processor = tf.DPTImageProcessorPil(
        do_resize=False,
        do_rescale=False,
        do_pad=True,
        size_divisor=14,
        image_mean=mean,
        image_std=std,
    )
    return tf.DPTForDepthEstimation(tf.DPTConfig(backbone_config=_dinov2(), **NECK)), processor


def relative_dpt():
    config = tf.DPTConfig(**VIT, **NECK, intermediate_size=32, backbone_out_indices=[0, 1, 2, 3])
    return tf.DPTForDepthEstimation(config), tf.DPTImageProcessorPil()


def glpn():
    return tf.GLPNForDepthEstimation(
        tf.GLPNConfig(**PYRAMID, max_depth=80)
    ), tf.GLPNImageProcessorPil()


def depth_anything(kind="metric"):
    config = tf.DepthAnythingConfig(
        backbone_config=_dinov2(),
        reassemble_hidden_size=32,
        depth_estimation_type=kind,
        max_depth=80,
        **NECK,
    )
    processor = tf.DPTImageProcessorPil(
        size={"height": 98, "width": 98}, keep_aspect_ratio=True, ensure_multiple_of=14, **IMAGENET
    )
    return tf.DepthAnythingForDepthEstimation(config), processor


def zoedepth(domains=("kitti",)):
    backbone = tf.BeitConfig(**VIT, **TAPS, intermediate_size=32, use_relative_position_bias=True)
    bins = [{"name": name, "n_bins": 8, "min_depth": 0.001, "max_depth": 80.0} for name in domains]
    router = {
        "num_patch_transformer_layers": 4,
        "patch_transformer_hidden_size": 128,
        "patch_transformer_intermediate_size": 16,
        "patch_transformer_num_attention_heads": 2,
    }
    config = tf.ZoeDepthConfig(
        backbone_config=backbone,
        bottleneck_features=16,
        bin_embedding_dim=128 if len(domains) > 1 else 16,
        bin_configurations=bins,
        **NECK,
        **router,
    )
    processor = tf.ZoeDepthImageProcessorPil(
        size={"height": 96, "width": 128}, ensure_multiple_of=32
    )
    return tf.ZoeDepthForDepthEstimation(config), processor


def saved(build, folder, *arguments):
    torch.manual_seed(0)
    model, processor = build(*arguments)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor
