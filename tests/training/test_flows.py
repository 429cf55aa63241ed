"""Flow targets, their augmentation and their decoding agree with each other."""

import numpy as np
import pytest
from skimage.measure import regionprops

torch = pytest.importorskip("torch")

import segcore
from segcore.models.flows import NOMINAL_DIAMETER, decode_flows
from segcore.training.flows.augmentation import BatchRandom
from segcore.training.flows.generated import generate_record
from segcore.training.flows.sampling import RecordPool
from segcore.training.flows.targets import MAX_WEIGHT, build_record, compute_flows
from segcore.training.synthetic.cell_layouts import generate_packed_rods


def test_flows_of_a_disc_point_to_its_centre():
    offsets = np.indices((31, 31)) - 15
    distance = np.hypot(*offsets)
    inside = (distance < 13) & (distance > 2)
    flows = compute_flows((distance < 13).astype(np.int32))
    cosines = -(flows[inside] * np.moveaxis(offsets, 0, 2)[inside]).sum(axis=1) / distance[inside]
    assert cosines.min() > 0.85
    assert not flows[distance >= 13].any()


def test_decoding_the_flows_recovers_touching_rods():
    labels = generate_packed_rods(np.random.default_rng(1), 160, 22, 4)
    outputs = np.full((5, 160, 160), 5, np.float32)
    outputs[0] = np.where(labels > 0, 5, -5)
    outputs[1:3] = np.moveaxis(compute_flows(labels), 2, 0)
    decoded = decode_flows(outputs, np.ones((160, 160), bool))
    assert segcore.evaluate(decoded, labels, boundaries=False)["f1"] > 0.95


def test_warped_flows_and_diameters_match_the_warped_instances():
    rows, columns = np.indices((96, 96)) % 32 - 15.5
    discs = (np.hypot(rows, columns) < 10).astype(np.int32)
    record = build_record(discs[..., None], discs, np.full((96, 96), MAX_WEIGHT))
    table = torch.tensor([[0, 96, 96, 1.2, 1]], dtype=torch.float64)
    pool = RecordPool(torch.from_numpy(record.reshape(-1, 8)), table)
    images, targets = pool.sample_crops(BatchRandom(torch.Generator().manual_seed(0), 8, 128))
    assert torch.allclose(images[:, 0], targets[:, 0], atol=0.01)
    for foreground, dy, dx, _, log_diameter, _ in targets.numpy():
        outputs = np.stack([foreground * 10 - 5, dy, dx, dy * 0 + 5, log_diameter])
        labels = decode_flows(outputs, np.ones((128, 128), bool))
        interior = [r for r in regionprops(labels) if min(r.bbox) > 0 and max(r.bbox) < 128]
        assert len(interior) >= 3
        for region in interior:
            expected = NOMINAL_DIAMETER * np.exp(np.median(log_diameter[labels == region.label]))
            assert region.equivalent_diameter_area == pytest.approx(expected, rel=0.25)


def test_generated_records_depend_only_on_the_seed():
    first, second = ([generate_record(np.random.default_rng(i)) for i in range(6)] for _ in "ab")
    for (record, zoom), (repeated, repeated_zoom) in zip(first, second, strict=True):
        assert np.array_equal(record, repeated) and zoom == repeated_zoom
