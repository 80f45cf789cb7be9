"""What a result says of the data behind it."""

from gcdbench.data.catalogue import DEVELOPMENT_SETS
from gcdbench.data.splits import Split
from gcdbench.results.schema import DataRecord
from gcdbench_splits import fingerprints


def data_record(split: Split) -> DataRecord:
    dataset = split.dataset
    notes = [fingerprints().get(dataset.name, {}).get("copies", {}).get(dataset.fingerprint)]
    if dataset.name in DEVELOPMENT_SETS or (dataset.name, split.preset) == ("cifar100", "quick"):
        notes.append("These are development images, on which our own defaults were chosen.")
    return DataRecord(
        dataset=dataset.name,
        dataset_fingerprint=dataset.fingerprint,
        note=" ".join(filter(None, notes)) or None,
        protocol=split.protocol,
        changed=split.changed,
        split_fingerprint=split.fingerprint,
        labelled=len(split.labelled),
        unlabelled=int(split.scored.sum()),
        known_classes=split.num_known,
        classes=len(split.class_names),
    )
