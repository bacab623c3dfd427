"""Each loss against values worked out by hand."""

import math

import pytest
import torch
from torchvision.ops import box_iou

from fireds.models.losses.boxes import MPDIoULoss, WiseIoULoss
from fireds.models.losses.repulsion import RepulsionLoss, smooth_ln
from fireds.models.losses.targets import Matches, Truths

SIZE = (100, 100)
BOX, SHIFTED = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[2.0, 2, 12, 12]])
IOU_LOSS = 1 - 64 / 136


def test_mpdiou_measures_corners_against_the_input():
    assert MPDIoULoss()(BOX, SHIFTED, SIZE).item() == pytest.approx(0.5302, abs=1e-4)
    assert MPDIoULoss()(BOX, SHIFTED, (30, 40)).item() == pytest.approx(IOU_LOSS + 16 / 2500)


@pytest.mark.parametrize(("outlier", "gain"), [(1, 1.2033), (3, 1)])
def test_wiou(outlier, gain):
    loss = WiseIoULoss(1.9, 3).eval()
    loss.running_mean.fill_(IOU_LOSS / outlier)
    assert loss(BOX, SHIFTED, SIZE).item() == pytest.approx(gain * math.exp(8 / 288) * IOU_LOSS, rel=1e-4)


def test_wiou_detaches_its_gain_and_the_enclosing_box():
    loss, box, again = WiseIoULoss(1.9, 3).eval(), BOX.clone().requires_grad_(), BOX.clone().requires_grad_()
    loss.running_mean.fill_(IOU_LOSS / 3)
    loss(box, SHIFTED, SIZE).backward()
    centre = (again[0, :2] + again[0, 2:]) / 2
    (((centre - 7).square().sum() / 288).exp() * (1 - box_iou(again, SHIFTED))).backward()
    torch.testing.assert_close(box.grad, again.grad)


def test_wious_mean_moves_only_in_training_and_is_saved():
    loss = WiseIoULoss(1.9, 3)
    loss.calls_per_epoch = 2
    for _ in range(34 * 2):
        loss(BOX, SHIFTED, SIZE)
    loss(BOX[:0], SHIFTED[:0], SIZE)
    loss(BOX * math.nan, SHIFTED, SIZE)
    loss.eval()(BOX, BOX, SIZE)
    assert loss.state_dict()["running_mean"].item() == pytest.approx(0.05 + 0.95 * IOU_LOSS, rel=1e-5)


def test_smooth_ln_and_its_gradient_at_full_overlap():
    overlap = torch.tensor([0, 0.25, 1], requires_grad=True)
    values = smooth_ln(overlap, 0.5)
    values.sum().backward()
    assert values.tolist() == pytest.approx([0, 0.2877, 1.6931], abs=1e-4)
    assert overlap.grad.tolist() == pytest.approx([1, 4 / 3, 2])


def two_neighbours(classes=(0, 0), images=(0, 0)):
    truths = Truths(torch.tensor([[0.0, 0, 10, 10], [10, 0, 30, 10]]), torch.tensor(classes), torch.tensor(images))
    boxes = torch.tensor([[0.0, 0, 15, 10], [10, 0, 30, 10]], requires_grad=True)
    return Matches(boxes, torch.tensor([0, 1]), truths)


def test_repulsion():
    # The first box covers a quarter of the second truth, and has an IoU of 1/6 with the second box.
    wanted = 0.3 * -math.log(3 / 4) / 2 + 0.7 * -math.log(5 / 6)
    assert RepulsionLoss(0.3, 0.7, 0.5, False)(two_neighbours()).item() == pytest.approx(wanted)
    assert RepulsionLoss(0.3, 0.7, 0.5, False)(two_neighbours(classes=(0, 1))).item() == pytest.approx(wanted)
    assert RepulsionLoss(0.3, 0.7, 0.5, True)(two_neighbours(classes=(0, 1))) == 0
    assert RepulsionLoss(0.3, 0.7, 0.5, False)(two_neighbours(images=(0, 1))) == 0


@pytest.mark.parametrize(("alpha", "beta"), [(1, 0), (0, 1)])
def test_each_repulsion_term_moves_a_box_off_its_neighbour(alpha, beta):
    matches = two_neighbours()
    RepulsionLoss(alpha, beta, 0.5, False)(matches).backward()
    assert matches.boxes.grad[0, 2] > 0  # Descent pulls its right edge back.


@pytest.mark.parametrize("same_class", [False, True])
def test_repulsion_in_a_crowd_equals_the_plain_loops(same_class):
    torch.manual_seed(0)
    corners = 20 * torch.rand(12, 2)
    truth = torch.cat([corners, corners + 5 + 10 * torch.rand(12, 2)], 1)
    classes, images, assigned = torch.randint(2, (12,)), torch.randint(3, (12,)).sort().values, torch.randint(12, (40,))
    boxes = (truth[assigned] + torch.rand(40, 4)).requires_grad_()

    def rivals(a, b):
        return a != b and images[a] == images[b] and (not same_class or classes[a] == classes[b])

    from_truths, from_boxes = torch.zeros(40), []
    with_truths, with_boxes = box_iou(boxes, truth), box_iou(boxes, boxes)
    for i, own in enumerate(assigned):
        if others := [j for j in range(12) if rivals(own, j)]:
            near = truth[max(others, key=with_truths[i].__getitem__)]
            shared = (boxes[i, 2:].minimum(near[2:]) - boxes[i, :2].maximum(near[:2])).clamp(min=0).prod()
            from_truths[i] = shared / (near[2:] - near[:2]).prod()
        from_boxes += [with_boxes[i, j] for j in range(i) if rivals(own, assigned[j]) and with_boxes[i, j] > 0]
    wanted = smooth_ln(from_truths, 0.5).mean() + 2 * smooth_ln(torch.stack(from_boxes), 0.5).mean()
    loss = RepulsionLoss(1, 2, 0.5, same_class)(Matches(boxes, assigned, Truths(truth, classes, images)))
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(torch.autograd.grad(loss, boxes), torch.autograd.grad(wanted, boxes))
