"""What the parts cost in a training step: python benchmarks/model_steps.py [--imgsz 320] [--batch 16] [MODEL...]

Models take turns on one synthetic batch whose boxes overlap, and each is compared with the first.
"""

import argparse
import statistics
import time

import torch

from fireds.models.networks import build_network
from fireds.models.registry import resolve


def crowded_batch(size: int, imgsz: int, boxes_per_image: int) -> dict[str, torch.Tensor]:
    count = size * boxes_per_image
    return {
        "img": torch.rand(size, 3, imgsz, imgsz).contiguous(memory_format=torch.channels_last),
        "batch_idx": torch.arange(size).repeat_interleave(boxes_per_image).float(),
        "cls": torch.randint(2, (count, 1)).float(),
        "bboxes": torch.cat([0.2 + 0.6 * torch.rand(count, 2), 0.1 + 0.3 * torch.rand(count, 2)], 1),
    }


def step_seconds(network: torch.nn.Module, batch: dict[str, torch.Tensor], bfloat16: bool) -> float:
    network.zero_grad()
    start = time.process_time()
    with torch.autocast("cpu", enabled=bfloat16):
        loss, _ = network(batch)
    loss.sum().backward()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["yolov8n", "yolov8n+repulsion"])
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--boxes", type=int, default=10, help="in each image")
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    batch = crowded_batch(options.batch, options.imgsz, options.boxes)
    networks = [build_network(resolve(name)).to(memory_format=torch.channels_last) for name in options.models]
    rounds = [[step_seconds(one, batch, options.bfloat16) for one in networks] for _ in range(1 + options.steps)]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    print("| model | CPU seconds a step | against the first |\n| --- | ---: | ---: |")
    for name, seconds in zip(options.models, medians, strict=True):
        print(f"| {name} | {seconds:.3f} | {seconds / medians[0] - 1:+.1%} |")


if __name__ == "__main__":
    main()
