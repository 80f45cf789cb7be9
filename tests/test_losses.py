import pytest
import torch

import equations
from gcdbench.plugin import WideHead, cosine, inner, losses, unit
from gcdbench.runtime import matmul
from helpers import assert_same_loss_and_gradients


@pytest.mark.parametrize("seed", range(5))
def test_contrastive_losses_follow_their_equations(seed):
    torch.manual_seed(seed)
    raw, labels = torch.randn(16, 5, requires_grad=True), torch.randint(-1, 3, (8,)).repeat(2)
    ours = losses.gcd_loss(unit(raw), labels, 0.35)
    assert_same_loss_and_gradients(ours, equations.gcd(unit(raw), labels), [raw])


def test_a_batch_without_labels_has_zero_supervised_loss_and_gradient():
    raw, hidden = torch.randn(8, 5, requires_grad=True), torch.full((8,), -1)
    loss = losses.sup_con(unit(raw), hidden) + losses.labelled_cross_entropy(raw, hidden)
    loss.backward()
    assert loss == 0
    assert raw.grad.eq(0).all()


def test_info_nce_among_some_rows_ignores_the_others():
    z, among = unit(torch.randn(12, 5)), torch.tensor([True, False, True] * 4)
    torch.testing.assert_close(losses.info_nce(z, among=among), equations.info_nce(z[among]))


def test_sinkhorn_gives_the_worked_example_and_skips_masked_rows():
    scores = torch.tensor([[0.9, 0.8], [0.7, 0.5], [1.0, -1.0], [0.1, 0.2]])
    expected = torch.tensor([[0.5498, 0.4502], [0.9002, 0.0998], [0, 0], [0.0219, 0.9781]])
    ours = losses.sinkhorn(scores, among=torch.tensor([True, True, False, True]))
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def test_wide_head_prefixes_have_the_dot_products_and_gradients_of_the_full_output():
    head, h, lengths = WideHead(16, out=5000), torch.randn(6, 16), [2500, 700, 100]
    full, mix = equations.wide_head(head, h), torch.randn(4, 6, 6)
    ours = torch.stack([z @ z.T for z in head.prefixes(h, lengths)])
    expected = torch.stack([full[:, :m] @ full[:, :m].T for m in (5000, *lengths)])
    assert_same_loss_and_gradients((ours * mix).sum(), (expected * mix).sum(), head.parameters())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_large_products_equal_torchs_own(monkeypatch):
    monkeypatch.setattr(matmul, "_ONEDNN_PAYS", True)  # Whatever this processor would choose.
    a, b, bias = (
        torch.randn(shape, requires_grad=True) for shape in ((2, 300, 500), (400, 500), (400,))
    )
    ours, expected = inner(a, b, bias), a @ b.T + bias
    assert "OneDnn" in ours.grad_fn.next_functions[0][0].name()
    assert_same_loss_and_gradients(ours.square().mean(), expected.square().mean(), [a, b, bias])


def test_cosine_schedule_equals_torchs_and_warms_up_linearly():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 20, eta_min=1e-4)
    for epoch in range(20):
        assert cosine(0.1, 1e-4, 20)(epoch) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
    warm = cosine(0.4, 0.1, 20, warmup=4)
    assert [warm(e) for e in (0, 1, 3, 4, 12)] == pytest.approx([0.1, 0.2, 0.4, 0.4, 0.25])
