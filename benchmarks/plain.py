"""One epoch of each method in plain PyTorch, doing the work that its official program does.

The whole fp32 model runs on every view, GCD's head has its full width, and FSGCD embeds every
neighbour and retrieves with gradients on. Only its time is used, so it borrows gcdbench's losses.
"""

import time

import numpy as np
import timm
import torch
from sklearn.cluster import AgglomerativeClustering, KMeans
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler
from torchvision import transforms as T

from gcdbench.backbones.catalogue import BACKBONES
from gcdbench.plugin import Cosine, losses, mlp, unit
from gcdbench_methods.fsgcd import Adapter

NORMALISE = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


class Transformed(Dataset):
    def __init__(self, images, indices, labels, transform, views):
        self.images, self.indices, self.labels = images, indices, labels
        self.transform, self.views = transform, views

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, at):
        image = self.images.load(self.indices[at])
        return [self.transform(image) for _ in range(self.views)], self.labels[at]


class AdaptedBlock(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block, self.adapter = block, Adapter(block.attn.proj.out_features)

    def forward(self, x):
        x = x + self.block.attn(self.block.norm1(x))
        return x + self.block.mlp(self.block.norm2(x)) + self.adapter(x)


class PlainRun:
    def __init__(self, method, split, device="cpu", workers=0, backbone=BACKBONES["dino"]):
        self.method, self.split, self.device, self.workers = method, split, device, workers
        self.k, self.batch_size = len(split.class_names), 32 if method == "fsgcd" else 128
        size = backbone.resolution
        resize = T.Resize(int(size / 0.875), T.InterpolationMode.BICUBIC)
        self.random = T.Compose([resize, T.RandomCrop(size), T.RandomHorizontalFlip(), *NORMALISE])
        self.centre = T.Compose([resize, T.CenterCrop(size), *NORMALISE])
        model = timm.create_model(
            backbone.timm_name, pretrained=backbone.pretrained, num_classes=0, img_size=size
        ).requires_grad_(False)
        if method == "fsgcd":
            model.blocks = nn.Sequential(*map(AdaptedBlock, model.blocks))
        else:
            model.blocks[-1].requires_grad_(True)
        width = {"gcd": 65536, "cms": 768}.get(method)
        head = nn.Sequential(mlp(model.embed_dim), Cosine(256, width) if width else nn.Identity())
        parts = nn.ModuleList([model, head, Cosine(model.embed_dim, self.k)]).to(device)
        self.model, self.head, self.prototypes = parts
        self.optimiser = torch.optim.SGD(parts.parameters(), 0.1, momentum=0.9, weight_decay=5e-5)

    def seconds_for_epoch(self):
        began = time.perf_counter()
        if self.method == "cms":
            with torch.no_grad():
                self.bank = unit(self.head(self.embed(self.batches(self.random, 2))))
        if self.method == "fsgcd":
            for views, sampled in ((2, False), (4, True)):
                batches = self.batches(self.random, views, sampled)
                features = self.embed(batches, first_view_only=True)
                (features @ features.T).topk(2)
        self.train()
        self.evaluate()
        return time.perf_counter() - began

    def train(self, fp16=False):
        """One epoch's steps. Returns the mean seconds of a step, once the loader has started."""
        kind = torch.device(self.device).type
        scaler, ends = torch.amp.GradScaler(kind, enabled=fp16), []
        count = 4 if self.method == "fsgcd" else 2
        for views, labels in self.batches(self.random, count, sampled=True):
            with torch.autocast(kind, torch.float16, enabled=fp16):
                h = self.model(torch.cat(views).to(self.device))
                z = unit(self.head(h))
            loss = self.loss(h.float(), z.float(), labels.repeat(2).to(self.device))
            self.optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(self.optimiser)
            scaler.update()
            loss.item()
            ends.append(time.perf_counter())
        return (ends[-1] - ends[0]) / max(len(ends) - 1, 1)

    def batches(self, transform, views, sampled=False, rows=slice(None)):
        split, labelled = self.split, self.split.labelled_mask
        labels = np.where(labelled, split.targets, -1)
        data = Transformed(split.dataset.items, split.indices[rows], labels[rows], transform, views)
        weights = np.where(labelled, 1, labelled.sum() / (~labelled).sum())
        sampler = WeightedRandomSampler(weights, len(data)) if sampled else None
        return DataLoader(
            data,
            self.batch_size,
            sampler=sampler,
            drop_last=sampled,
            num_workers=self.workers,
            pin_memory=self.device != "cpu",
        )

    def embed(self, batches, first_view_only=False):
        pixels = (views[0] if first_view_only else torch.cat(views) for views, _ in batches)
        return torch.cat([self.model(x.to(self.device)).detach() for x in pixels])

    def loss(self, h, z, labels):
        if self.method == "fsgcd":
            z, neighbours = z.chunk(2)
            return losses.gcd_loss(z, labels) + losses.triplet(z, neighbours, z.roll(1, 0))
        if self.method == "cms":
            z = unit(z + self.bank[(z @ self.bank.T).topk(9).indices[:, 1:]].mean(1))
        loss = losses.gcd_loss(z, labels)
        if self.method == "simgcd":
            cosines = self.prototypes(h)
            teacher = losses.other_view((cosines.detach() / 0.07).softmax(1))
            loss = loss + F.cross_entropy(cosines / 0.1, teacher)
        return loss

    @torch.no_grad()
    def evaluate(self):
        h = self.embed(self.batches(self.centre, 1, rows=~self.split.labelled_mask))
        if self.method == "simgcd":
            return self.prototypes(h).argmax(1).cpu()
        if self.method == "cms":
            return AgglomerativeClustering(self.k).fit_predict(unit(self.head(h)).cpu())
        return KMeans(self.k, n_init=10).fit_predict(unit(h).cpu())
