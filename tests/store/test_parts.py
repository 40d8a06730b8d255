"""Encoding, merging and corruption detection of parts."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

from raysweep.errors import StoreError
from raysweep.redact import redact_text
from raysweep.replicates import Replicates
from raysweep.status import Status
from raysweep.store import parts
from raysweep.store.blocks import BlockLayout
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore, get_block_layout
from raysweep.store.shared_output import share_output

KEYS = {"cell": "c", "design": "d", "covariance": "s", "penalty": "p", "loss": "l", "n": 9, "p": 4}
HEADER = parts.PartHeader(KEYS, np.array([0.0, 0.5, 2.0]))


def make_replicates(numbers, failed=()):
    """Create replicates whose values are functions of their numbers."""
    numbers = np.array(numbers)
    status = np.zeros((len(numbers), 3), dtype=np.int8)
    status[numbers == 2, 0] = Status.NO_MINIMISER.code
    status[np.isin(numbers, failed)] = Status.FAILED.code
    risk = np.where(status == 0, numbers[:, None] + HEADER.lam, np.nan)
    values = {"estimation_risk": risk, "support": risk / 7, '"crc32": "mine': -risk}
    sketches = {n: np.full((3, 5), n, np.float32) for n in numbers if n < 8 and n not in failed}
    causes = {n: f"Error: «{n}»" for n in failed}
    controls = np.stack([risk * 2, risk * 3], axis=2)
    return Replicates(numbers, status, values, controls, ("a", "b"), causes, sketches)


def assert_replicates_equal(actual, expected):
    np.testing.assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


@pytest.mark.parametrize(
    "replicates", [make_replicates([20, 21]), make_replicates([0, 1, 2, 5, 9], failed=[1, 9])]
)
def test_decode_inverts_encode(replicates):
    content = parts.encode_part(HEADER, replicates)
    assert_replicates_equal(parts.decode_part(content, "part"), replicates)
    assert len(parts.read_completed_ranges(content, "part")) == sum(~replicates.is_failed)
    assert parts.read_table(content, "part").cast(parts.SCHEMA).num_rows == replicates.status.size


@pytest.mark.parametrize("deviation", [0, 1e-12])
def test_test_error_is_stored_only_if_not_derivable(deviation, tmp_path):
    header = dataclasses.replace(HEADER, test_error_offset=0.3)
    store, block = ReplicateStore(StorageDirectory(tmp_path)), get_block_layout(header).get_block(0)
    expected = make_replicates(range(6), failed=[4])
    risk = expected.values["estimation_risk"] / 3
    expected.values.update(prediction_risk=risk, test_error=risk + 0.3 + deviation * risk)
    for indices in range(3, 6), range(3):
        content = parts.encode_part(header, expected.select_range(indices))
        assert ("test_error" in parts.decode_part(content, "part").values) == bool(deviation)
        store.write_part(header, block, content, is_complete=False)
    assert_replicates_equal(*store.iter_chunks(header, 6), expected)
    (table,) = store.iter_tables(header, 6)
    np.testing.assert_equal(table["test_error"].to_numpy(), expected.values["test_error"].ravel())


def test_round_controls_is_unbiased_at_any_scale():
    replicates, rng = make_replicates(range(10, 5010)), np.random.default_rng(0)
    controls = rng.exponential(size=replicates.controls.shape) * [1e-200, 1e200]
    rounded = parts.round_controls(dataclasses.replace(replicates, controls=controls)).controls
    errors = rounded / controls - 1
    assert np.abs(errors).max() <= 2.0**-parts.CONTROL_BITS
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(errors.size)
    assert not (rounded.view(np.uint64) % 2**32).any()


def test_try_write_part_repeats_merge_after_concurrent_write(tmp_path, monkeypatch):
    store, block = ReplicateStore(StorageDirectory(tmp_path)), get_block_layout(HEADER).get_block(0)
    contents = [parts.encode_part(HEADER, make_replicates([index])) for index in range(3)]
    assert store.try_write_part(HEADER, block, contents[0], is_complete=False)

    def write_and_merge(*arguments):
        monkeypatch.undo()
        store.write_part(HEADER, block, contents[1], is_complete=False)
        return parts.merge_replicates(*arguments)

    monkeypatch.setattr(parts, "merge_replicates", write_and_merge)
    assert store.try_write_part(HEADER, block, contents[2], is_complete=False)
    assert_replicates_equal(*store.iter_chunks(HEADER, 3), make_replicates(range(3)))
    assert len(list(tmp_path.glob("replicates/c/*"))) == 1


def test_output_with_credentials_is_not_shared():
    directory = mock.Mock(is_local=False, location="s3://key:secret@bucket/results")
    with share_output(directory) as output:
        assert output is None


def test_checksum_detects_bit_flip_and_truncation():
    content = parts.encode_part(HEADER, make_replicates([0, 1]))
    for index in range(len(content)):
        flipped = bytearray(content)
        flipped[index] ^= 1 << index % 8
        for corrupt in bytes(flipped), content[:index]:
            with pytest.raises(parts.CorruptPartError):
                parts.read_completed_ranges(corrupt, "part")


def test_scan_rejects_newer_format_without_quarantine(tmp_path, monkeypatch):
    store = ReplicateStore(StorageDirectory(tmp_path), repair=True)
    with monkeypatch.context() as patch:
        patch.setattr(parts, "FORMAT_VERSION", 2)
        store.write_part(
            HEADER,
            get_block_layout(HEADER).get_block(0),
            parts.encode_part(HEADER, make_replicates([0])),
            True,
        )
    with pytest.raises(StoreError, match="format version 2"):
        store.scan_completed(["c"], 1)
    assert not (tmp_path / "damaged").exists()


def test_write_part_merges_in_any_order_and_keeps_successes(tmp_path):
    store, block = ReplicateStore(StorageDirectory(tmp_path)), get_block_layout(HEADER).get_block(0)
    for replicates in (
        make_replicates([4, 5], [5]),
        make_replicates([0, 1, 2, 3], [1, 3]),
        make_replicates([1, 4], [4]),
    ):
        store.write_part(HEADER, block, parts.encode_part(HEADER, replicates), is_complete=False)
    (actual,) = store.iter_chunks(HEADER, 6)
    assert_replicates_equal(actual, make_replicates(range(6), failed=[3, 5]))
    assert store.scan_completed(["c", "other"], 6)["c"].intervals == ((0, 3), (4, 5))


def test_read_first_and_last_skips_failures_and_corrupt_parts(tmp_path):
    store, layout = ReplicateStore(StorageDirectory(tmp_path)), get_block_layout(HEADER)
    assert store.read_first_and_last("c", 2) is None
    for numbers, failed in (
        ([0, 1, 3, 4], [0]),
        ([5000, 5001, 5002, 5003], [5003]),
        ([9000], [9000]),
    ):
        content = parts.encode_part(HEADER, make_replicates(numbers, failed))
        store.write_part(HEADER, layout.get_block(numbers[0]), content, False)
    store.write_part(HEADER, layout.get_block(20_000), b"corrupt", True)
    assert_replicates_equal(store.read_first_and_last("c", 2), make_replicates([1, 3, 5001, 5002]))


@pytest.mark.parametrize("sizes", [(20, 10, 2), (500, 300, 30), (5000, 5000, 30), (9, 9, 1000)])
def test_block_layout_partitions_numbers(sizes):
    layout = BlockLayout.from_sizes(*sizes)
    blocks = layout.list_blocks(range(20_000))
    assert [block.start for block in blocks] == [0, *(block.stop for block in blocks[:-1])]
    assert all(layout.get_block(block[-1]) == block for block in blocks)


def test_block_layout_matches_format():
    sizes = (20, 10, 2), (500, 300, 30), (5000, 5000, 30)
    assert [BlockLayout.from_sizes(*s) for s in sizes] == [
        BlockLayout(1024, 4096),
        BlockLayout(64, 512),
        BlockLayout(1, 1),
    ]


def test_store_rejects_output_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"Cannot \w+ .*file"):
        ReplicateStore(StorageDirectory(tmp_path / "file")).write_format_marker()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://key:a/b@c+d@bucket/x?region=eu", "s3://***@bucket/x?region=eu"),
        ("output='postgresql://me:pw@host/db' n=3", "output='postgresql://***@host/db' n=3"),
        ("https://host/?a=1&access_token=abc&b=2", "https://host/?a=1&access_token=***&b=2"),
        ("http://me:it's@host:5000/x", "http://***@host:5000/x"),
        ('uri=http://me:two "words"@host', "uri=http://***@host"),
        ("mlflow.uri=me:pw@host:5000", "mlflow.uri=***@host:5000"),
        ("'http://host/?token=it's' n=3", "'http://host/?token=***' n=3"),
        ("lam=log:0.1:1:5 C:\\me@lab", "lam=log:0.1:1:5 C:\\me@lab"),
        ("abfs://host/x?sv=1&sig=abc%3D", "abfs://host/x?sv=1&sig=***"),
        ("sqlite:////home/me@lab/mlflow.db", "sqlite:////home/me@lab/mlflow.db"),
    ],
)
def test_redact_removes_only_credentials(text, expected):
    assert redact_text(text) == expected
