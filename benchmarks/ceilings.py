"""What frozen features can give when every label is known. It checks the backbones against figures
from outside, and puts a published score in context. It reads hidden labels, so it is no method.

python benchmarks/ceilings.py --dataset cifar100
"""

import argparse
from pathlib import Path

import torch
from torch.nn import functional as F

from gcdbench.backbones.text import TextEncoder
from gcdbench.plugin import inner, unit
from gcdbench.running.plan import make_plan
from gcdbench.running.request import Request
from gcdbench.runtime.compute import choose_compute

HELD_OUT_SHARE, WEIGHT_DECAY = 0.2, 1e-3


def percent_right(scores, labels):
    return 100 * (scores.argmax(1) == labels).float().mean()


def linear_probe(features, labels):
    """Logistic regression, scored on images that it was not fitted to."""
    x, held = (features - features.mean(0)) / features.std(), int(HELD_OUT_SHARE * len(labels))
    weight = torch.zeros(int(labels.max()) + 1, x.shape[1], requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=120, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = F.cross_entropy(inner(x[:-held], weight, bias), labels[:-held])
        (value := value + WEIGHT_DECAY / 2 * weight.square().sum()).backward()
        return value

    optimiser.step(loss)
    return percent_right(inner(x[-held:], weight, bias), labels[-held:])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dataset", default="cifar100")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    request = Request.of(**vars(options), methods="kmeans", preset="paper", backbone="dino,clip")
    for job in make_plan(request, choose_compute()).jobs:
        problem, name = job.problem, job.backbone.name
        features = job.new_context().features().cpu()
        labels = torch.from_numpy(problem.split.targets[problem.order])
        means = unit(F.one_hot(labels).T.float() @ features)
        print(f"{name}, nearest true class mean: {percent_right(features @ means.T, labels):.1f}")
        print(f"{name}, linear probe: {linear_probe(features, labels):.1f}")
        if job.backbone.text_model:
            prompts = [f"a photo of a {n.replace('_', ' ')}." for n in problem.split.class_names]
            texts = TextEncoder(job.backbone, problem.compute).encode(prompts).cpu()
            print(f"{name}, zero-shot: {percent_right(features @ texts.T, labels):.1f}")


if __name__ == "__main__":
    main()
