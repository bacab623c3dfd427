import pytest
import torch
from torchvision.ops import box_convert

from fireds.models.baselines.torchvision_models import TorchvisionNetwork


def names(*quick, slow):
    return [*quick, *(pytest.param(name, marks=pytest.mark.slow) for name in slow)]


@pytest.mark.parametrize("name", names("fcos", "ssd", slow=["retinanet"]))
def test_an_unlabelled_class_is_not_taught_as_background(name):
    torch.manual_seed(0)
    network = TorchvisionNetwork(name, 2).requires_grad_(False)
    network.detector.transform.image_std = [1.0] * 3  # Keeps an untrained SSD's softmax from saturating.
    logits = []

    def watch(_module, _inputs, output):
        logits.append(output.requires_grad_())

    network.detector.head.classification_head.register_forward_hook(watch)
    batch = {
        "img": torch.rand(2, 3, 64, 64),
        "batch_idx": torch.tensor([0.0, 1.0]),
        "cls": torch.zeros(2, 1),
        "bboxes": torch.full((2, 4), 0.5),
        "labelled": torch.tensor([[1.0, 0.0], [1.0, 1.0]]),
    }
    network.loss(batch)[0].backward()
    fire, smoke = logits[0].grad[..., -2:].unbind(-1)
    # A positive gradient pushes a score down. Where there is no fire, nothing may push unlabelled smoke down.
    assert (smoke[1][fire[1] > 0] > 0).all()
    assert (fire[0] > 0).any() and (smoke[0][fire[0] > 0] <= 0).all()


@pytest.mark.parametrize("name", names("fcos", "faster-rcnn", slow=["retinanet", "ssd"]))
def test_the_best_candidate_is_torchvisions_best_detection(name):
    torch.manual_seed(0)
    network = TorchvisionNetwork(name, 2).eval()
    detector = network.detector
    detector.transform.image_std = [1.0] * 3
    detector.score_thresh = 0
    if name == "faster-rcnn":
        detector.rpn._post_nms_top_n["testing"] = 20
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.train()
    images = torch.rand(2, 3, 96, 96)
    with torch.no_grad():
        candidates, references = network(images), detector(list(images))
    for ours, reference in zip(candidates, references, strict=True):
        class_id = int(reference["labels"][0]) - (name in ("faster-rcnn", "ssd"))
        boxes = box_convert(ours[:4].T, "cxcywh", "xyxy").clamp(0, 96)
        same_score = (ours[4 + class_id] - reference["scores"][0]).abs() < 1e-6
        assert (boxes[same_score] - reference["boxes"][0]).abs().amax(dim=1).min() < 0.01
