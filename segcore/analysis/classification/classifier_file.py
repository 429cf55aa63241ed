"""The classifier file: a NumPy archive of plain arrays, specified in docs/classes.md."""

from pathlib import Path

import numpy as np

from segcore.analysis.classification.classifier import (
    MAX_CLASS_NUMBER,
    MAX_CLASSES,
    Classifier,
    Parameters,
    compute_logits,
    project_features,
)
from segcore.io.archives import read_arrays, wrap_archive_errors

FORMAT = 3  # also versions the definitions of the features


def write_classifier(path: Path, classifier: Classifier) -> None:
    """Write a classifier in the current format.

    Args:
        path: The .npz file to write.
        classifier: The classifier; its `accuracy_columns` and `notes` are not stored.
    """
    arrays = {
        "classifier_format": np.array(FORMAT),
        "kind": np.array(classifier.image_type),
        "groups": np.array(list(classifier.groups)),
        "group_sizes": np.array(list(classifier.groups.values())),
        "band_names": np.array(classifier.band_names, str),
        "band_numbers": np.array(classifier.band_numbers, int),
        "band_count": np.array(classifier.band_count),
        "pixel_sizes": np.array(classifier.pixel_sizes, float),
        "region_size": np.array(classifier.region_size, float),
        "network": np.array(classifier.network),
        "numbers": classifier.numbers,
        "names": np.array(classifier.names, str),
    }
    arrays |= {f"rule/{name}": array for name, array in classifier.parameters.items()}
    arrays |= {
        f"embedded_rule/{name}": array for name, array in classifier.embedding_parameters.items()
    }
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_classifier(path: Path) -> Classifier:
    """Read and validate a classifier of any released format.

    Args:
        path: The .npz file.

    Returns:
        The classifier.

    Raises:
        UsageError: The file is missing, damaged or of an unknown format.
    """
    error_message = (
        f"classes.model: {path} is damaged, or is not a classifier of format {FORMAT} or earlier. "
        "A run with `count` or `examples` writes one to models/classes-<method>.npz."
    )
    with wrap_archive_errors(path, "classifier", error_message):
        arrays = read_arrays(path)
        if arrays["classifier_format"] == 1:
            arrays |= {f"rule/{name}": arrays[name] for name in ("centre", "projection")}
            arrays["network"] = np.array("")
        if arrays["classifier_format"] in (1, 2):  # of the metadata, these record only band_names
            arrays |= dict.fromkeys(("band_numbers", "pixel_sizes"), np.empty(0))
            arrays |= dict.fromkeys(("band_count", "region_size"), np.array(0))
        elif arrays["classifier_format"] != FORMAT:
            raise ValueError("unsupported classifier_format")
        sizes = zip(arrays["groups"].tolist(), arrays["group_sizes"].tolist(), strict=True)
        classifier = Classifier(
            image_type=str(arrays["kind"]),
            groups=dict(sizes),
            band_names=arrays["band_names"].tolist(),
            band_numbers=list(map(int, arrays["band_numbers"])),
            band_count=int(arrays["band_count"]),
            pixel_sizes=list(map(float, arrays["pixel_sizes"])),
            region_size=float(arrays["region_size"]),
            network=str(arrays["network"]),
            parameters=_select_by_prefix("rule/", arrays),
            embedding_parameters=_select_by_prefix("embedded_rule/", arrays),
            numbers=arrays["numbers"],
            names=arrays["names"].tolist(),
        )
        _validate_parameters(classifier, classifier.parameters, sum(classifier.groups.values()))
        if classifier.network:
            _validate_parameters(
                classifier,
                classifier.embedding_parameters,
                len(classifier.embedding_parameters["centre"]),
            )
    return classifier


def _select_by_prefix(prefix: str, arrays: dict[str, np.ndarray]) -> Parameters:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _validate_parameters(
    classifier: Classifier, parameters: Parameters, feature_count: int
) -> None:
    """Raise ValueError unless classifying a zero vector gives one finite logit per valid class."""
    [logits] = compute_logits(
        parameters, project_features(parameters, np.zeros((1, feature_count)))
    )
    numbers = classifier.numbers
    shapes_match = (
        logits.shape == numbers.shape == (len(classifier.names),) and len(logits) <= MAX_CLASSES
    )
    in_range = numbers.dtype.kind == "i" and 0 < numbers.min() <= numbers.max() <= MAX_CLASS_NUMBER
    in_range &= all(size > 0 for size in classifier.pixel_sizes)
    if not (shapes_match and in_range and np.isfinite(logits).all()):
        raise ValueError("the classifier's arrays are inconsistent")
