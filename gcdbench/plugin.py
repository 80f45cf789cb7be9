"""The public plugin API: everything that a method file imports from gcdbench."""

from gcdbench.authoring.method import Assignment, Method, TrainedMethod
from gcdbench.authoring.settings import Settings, Setup, Share, TrainingSettings
from gcdbench.authoring.stage import Batch, Draw, Epoch, Group, Stage
from gcdbench.authoring.task import Task
from gcdbench.backbones.encoder import Encoded, Encoder
from gcdbench.backbones.text import tokenise
from gcdbench.backbones.text_tower import TextTower
from gcdbench.backbones.tuning import Tuning
from gcdbench.backbones.views import CENTRE, CROP_AND_FLIP, Augment, Views
from gcdbench.errors import GcdbenchError
from gcdbench.parts import losses, samplers
from gcdbench.parts.class_count import labelled_accuracy
from gcdbench.parts.consensus import tally_votes
from gcdbench.parts.graph import NeighbourGraph
from gcdbench.parts.heads import Cosine, WideHead, mlp, normal_linear, unit
from gcdbench.parts.index import Index, nearest_others
from gcdbench.parts.kmeans import Clustering, kmeans, semi_supervised_kmeans
from gcdbench.parts.optimisers import adamw, cosine, sgd
from gcdbench.parts.poincare import PoincareBall, PoincareLinear
from gcdbench.parts.ridge import LeaveOneOutRidge
from gcdbench.parts.teachers import follow, frozen_copy
from gcdbench.parts.ward import Tree, ward
from gcdbench.parts.whitening import principal_whitening, within_class_whitening
from gcdbench.runtime.matmul import inner

__all__ = [
    "CENTRE",
    "CROP_AND_FLIP",
    "Assignment",
    "Augment",
    "Batch",
    "Clustering",
    "Cosine",
    "Draw",
    "Encoded",
    "Encoder",
    "Epoch",
    "GcdbenchError",
    "Group",
    "Index",
    "LeaveOneOutRidge",
    "Method",
    "NeighbourGraph",
    "PoincareBall",
    "PoincareLinear",
    "Settings",
    "Setup",
    "Share",
    "Stage",
    "Task",
    "TextTower",
    "TrainedMethod",
    "TrainingSettings",
    "Tree",
    "Tuning",
    "Views",
    "WideHead",
    "adamw",
    "cosine",
    "follow",
    "frozen_copy",
    "inner",
    "kmeans",
    "labelled_accuracy",
    "losses",
    "mlp",
    "nearest_others",
    "normal_linear",
    "principal_whitening",
    "samplers",
    "semi_supervised_kmeans",
    "sgd",
    "tally_votes",
    "tokenise",
    "unit",
    "ward",
    "within_class_whitening",
]
