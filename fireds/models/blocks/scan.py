"""Mamba's selective scan in plain torch.

    state[t] = exp(step[t] * rate) * state[t - 1] + step[t] * write[t] * signal[t]
    output[t] = read[t] . state[t]

A sequence is cut into short chunks, which all advance at once, so the number of operations grows only with the
logarithm of its length. Nothing is divided by a decay, so nothing overflows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_CHUNK = 16
_STATES_AT_ONCE = 2**22


def selective_scan(signal: Tensor, step: Tensor, write: Tensor, read: Tensor, rate: Tensor) -> Tensor:
    """signal, step: (sequences, length, channels). write, read: (sequences, length, states).
    rate: (sequences, states, channels), negative.

    Only a few sequences' states exist at a time: the backward pass computes them again.
    """
    sequences = max(1, _STATES_AT_ONCE // int(signal.shape[1] * rate.shape[1] * rate.shape[2]))
    pieces = zip(*(tensor.float().split(sequences) for tensor in (signal, step, write, read, rate)), strict=True)
    if torch.is_grad_enabled() and signal.requires_grad:
        return torch.cat([checkpoint(_scan, *piece, use_reentrant=False, preserve_rng_state=False) for piece in pieces])
    return torch.cat([_scan(*piece) for piece in pieces])


def _scan(signal: Tensor, step: Tensor, write: Tensor, read: Tensor, rate: Tensor) -> Tensor:
    length = int(signal.shape[1])

    def chunked(tensor: Tensor) -> Tensor:
        return F.pad(tensor, (0, 0, 0, -length % _CHUNK)).reshape(len(tensor), -1, _CHUNK, tensor.shape[2])

    # States are (sequences, chunks, states, channels).
    rate, steps = rate[:, None], chunked(step)[..., None, :]
    decays = [(one_step * rate).exp() for one_step in steps.unbind(2)]
    pairs = zip(chunked(step * signal)[..., None, :].unbind(2), chunked(write)[..., None].unbind(2), strict=True)
    additions = [amount * where for amount, where in pairs]

    state = additions[0]
    for decay, addition in zip(decays[1:], additions[1:], strict=True):
        state = torch.addcmul(addition, decay, state)
    state = _states_before((steps.sum(2) * rate).exp(), state)

    outputs = []
    for decay, addition, weights in zip(decays, additions, chunked(read)[..., None].unbind(2), strict=True):
        state = torch.addcmul(addition, decay, state)
        outputs.append((state * weights).sum(2))
    return torch.stack(outputs, 2).flatten(1, 2)[:, :length]


def _states_before(decay: Tensor, addition: Tensor) -> Tensor:
    """The state that enters each chunk, given what each does to a state. Neighbours are merged in pairs."""
    chunks = int(decay.shape[1])
    if chunks == 1:
        return torch.zeros_like(addition)
    (first_decay, second_decay), (first, second) = (
        F.pad(tensor, (0, 0, 0, 0, 0, chunks % 2)).reshape(len(tensor), -1, 2, *tensor.shape[2:]).unbind(2)
        for tensor in (decay, addition)
    )
    before_first = _states_before(first_decay * second_decay, torch.addcmul(second, second_decay, first))
    before_second = torch.addcmul(first, first_decay, before_first)
    return torch.stack([before_first, before_second], 2).flatten(1, 2)[:, :chunks]
