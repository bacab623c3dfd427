"""Counts a network's parameters and operations."""

from copy import deepcopy

import thop
import torch
from torch import nn
from ultralytics.nn.tasks import BaseModel


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_gflops(network: nn.Module, imgsz: int) -> float:
    """Twice the multiply-accumulates for one square picture. At full size: scaling up a small one miscounts gates."""
    if not count_parameters(network):
        return 0.0
    multiply_accumulates, _ = thop.profile(network, [torch.zeros(1, 3, imgsz, imgsz)], verbose=False)
    return 2 * multiply_accumulates / 1e9


def unfused_and_fused(network: nn.Module) -> tuple[nn.Module, nn.Module]:
    """Copies on the CPU. Fusing is Ultralytics': it folds the batch norms of its Conv and drops a spare head."""
    unfused = deepcopy(network).cpu().float().eval()
    return unfused, deepcopy(unfused).fuse(verbose=False) if isinstance(unfused, BaseModel) else unfused
