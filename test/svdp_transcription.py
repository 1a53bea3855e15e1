"""SVDP's published steps for SegFormer, one after another, with no thought for speed."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def resize(maps, size):
    return F.interpolate(maps, size, mode="bilinear")


class Transcription:
    """`size` is the network's (h, w). The next three supply the random numbers."""

    def __init__(
        self, segformer, size, prompt, for_dropout, restore_draws, window=1024, stride=768
    ):
        self.size, self.window, self.stride = size, window, stride
        self.source, self.teacher, self.student = (copy.deepcopy(segformer).eval() for _ in "sts")
        self.teacher_prompt = prompt[: math.floor(size[0] * size[1] * 1e-3)].clone()
        self.student_prompt = self.teacher_prompt.clone().requires_grad_()
        self.for_dropout, self.restore_draws = for_dropout, restore_draws
        self.adam = torch.optim.Adam([*self.student.parameters(), self.student_prompt], 1e-4)

    def view(self, image, scale=1.0, uncertainty=None, prompt=None):
        height, width = (round(side * scale) for side in self.size)
        values = F.interpolate(
            (image - MEAN) / STD, (height, width), mode="bilinear", antialias=True
        )
        offsets = torch.zeros_like(values)
        if prompt is not None:
            factors = np.divide((height, width), uncertainty.shape)
            resampled = ndimage.zoom(uncertainty, factors, order=3, mode="mirror")
            for row, pixel in enumerate(np.argsort(resampled, axis=None)[-len(prompt) :]):
                offsets[0, :, pixel // width, pixel % width] = prompt[row]
        return values + offsets

    def slide(self, values):
        height, width = values.shape[2:]
        total, count = torch.zeros(1, 19, height, width), torch.zeros(height, width)
        for row in range(math.ceil(max(height - self.window, 0) / self.stride) + 1):
            for column in range(math.ceil(max(width - self.window, 0) / self.stride) + 1):
                bottom = min(row * self.stride + self.window, height)
                right = min(column * self.stride + self.window, width)
                top, left = max(bottom - self.window, 0), max(right - self.window, 0)
                logits = self.teacher(values[..., top:bottom, left:right]).logits
                total[..., top:bottom, left:right] += resize(logits, (bottom - top, right - left))
                count[top:bottom, left:right] += 1
        return total / count

    @torch.no_grad()
    def answer(self, image):
        full, head = image.shape[2:], self.teacher.decode_head

        def drop(_, inputs):
            return inputs[0] * 2 * (torch.rand(inputs[0].shape, generator=self.for_dropout) >= 0.5)

        stages = self.teacher.segformer(self.view(image), output_hidden_states=True).hidden_states
        with head.classifier.register_forward_pre_hook(drop):
            draws = [resize(head(stages), full).softmax(1)[0].numpy() for _ in range(10)]
        uncertainty = np.var(draws, axis=0).sum(0)
        confidence = resize(self.source(self.view(image)).logits, full).softmax(1).amax(1)

        views = {}
        for scale in (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0):
            values = self.view(image, scale, uncertainty, self.teacher_prompt)
            views[scale, False] = resize(self.slide(values), full).softmax(1)
            views[scale, True] = resize(self.slide(values.flip(3)), full).softmax(1).flip(3)
        pooled = torch.stack(list(views.values())).mean(0)
        self.confident_share = (confidence > 0.69).float().mean()
        return torch.where(
            confidence > 0.69, views[1.0, False].argmax(1), pooled.argmax(1)
        ), uncertainty

    def step(self, rgb):
        """Return the labels of an (H, W, 3) uint8 image, and then learn from them."""
        image = torch.tensor(rgb).permute(2, 0, 1)[None] / 255
        label, uncertainty = self.answer(image)
        logits = self.student(self.view(image, 1.0, uncertainty, self.student_prompt)).logits
        self.adam.zero_grad()
        F.cross_entropy(resize(logits, image.shape[2:]), label).backward()
        self.adam.step()

        beta = 0.999 - 0.1 * float(uncertainty.mean())
        with torch.no_grad():
            self.teacher_prompt += (1 - beta) * (self.student_prompt - self.teacher_prompt)
            models = (self.teacher, self.student, self.source)
            for teacher, student, source, draws in zip(
                *(x.parameters() for x in models), self.restore_draws(), strict=False
            ):
                teacher += 0.001 * (student - teacher)
                restored = draws < 0.01
                student[restored] = source[restored]
        return label[0].numpy()
