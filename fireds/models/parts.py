"""What each built-in part does. Their names, values and limits are in catalog.py, which needs no torch."""

from collections.abc import Callable

from torch import nn
from ultralytics.nn.modules import C3, SPPF, ADown, C2f

from fireds.models.blocks import attention, bottlenecks, sampling
from fireds.models.configs import downsampling_layers
from fireds.models.editor import Editor
from fireds.models.losses.boxes import MPDIoULoss, WiseIoULoss
from fireds.models.losses.repulsion import RepulsionLoss


def _cbam(editor: Editor, at: str) -> None:
    sppf = editor.find(SPPF)[0]
    editor.add_after({"s": 2, "m": 4, "d": 6, "b": sppf - 1, "sppf": sppf}[at], attention.CBAM)


def _upsample(editor: Editor, make: Callable[[int], nn.Module]) -> None:
    for index in editor.find(nn.Upsample):
        editor.replace_layer(index, lambda channels, _: make(channels))


def _downsample(editor: Editor, make: Callable[[int, int], nn.Module]) -> None:
    for index in downsampling_layers(editor.network.yaml):
        editor.replace_layer(index, make)


def _bottlenecks(editor: Editor, kind: type[nn.Module], make: Callable[[int], nn.Module]) -> None:
    editor.replace_bottlenecks(kind, lambda channels, _: make(channels))


EDITS: dict[str, Callable[..., None]] = {
    "carafe": lambda editor: _upsample(editor, sampling.CARAFE),
    "dysample": lambda editor, dynamic: _upsample(editor, lambda channels: sampling.DySample(channels, dynamic)),
    "cgd": lambda editor: _downsample(editor, sampling.ContextGuidedDown),
    "adown": lambda editor: _downsample(editor, ADown),
    "spdconv": lambda editor: _downsample(editor, sampling.SpaceToDepthConv),
    "emb": lambda editor: editor.replace_bottlenecks(C2f, bottlenecks.EMB),
    "irmb": lambda editor, expansion: _bottlenecks(editor, C2f, lambda width: bottlenecks.IRMB(width, expansion)),
    "rvb": lambda editor: _bottlenecks(editor, C2f, bottlenecks.RepViTBlock),
    "pki": lambda editor: _bottlenecks(editor, C2f, bottlenecks.PolyKernelBlock),
    "fab": lambda editor: _bottlenecks(editor, C3, bottlenecks.FasterBlock),
    "cbam": _cbam,
    "icbam": lambda editor: editor.add_after(editor.find(SPPF)[0] - 1, attention.InvertedCBAM),
    "wiou": lambda editor, **values: editor.set_box_loss(WiseIoULoss(**values)),
    "mpdiou": lambda editor: editor.set_box_loss(MPDIoULoss()),
    "repulsion": lambda editor, **values: editor.add_loss(RepulsionLoss(**values)),
}
