"""The records that a shard keeps between runs."""

from segcore.store import journal
from segcore.store.layout import OutputLayout, get_shard_index
from segcore.store.records import ExportRecord, ImageRecords, RowRecord, SourceRecord

EXPORT = ("labels", "learned")


def test_records_survive_a_truncated_line_and_repartitioning(tmp_path):
    layout = OutputLayout(tmp_path)
    path = layout.get_journal_path(0, 1)
    expected = ImageRecords(
        sources={"from x": SourceRecord({"c.czi": "1:2:3"}, "digest", {"scene": "2"})},
        exports={EXPORT: ExportRecord("sha256", "key", "settings")},
        rows={"learned": RowRecord("key", {"regions": 3})},
    )
    with journal.edit_journal(path):
        journal.append_record(path, "a", EXPORT, ExportRecord("sha256"))
        path.write_text(path.read_text() + '\n["b", "lab')
        for key, record in expected:
            journal.append_record(path, "c", key, record)
    journal.repartition_journals(layout, 4)
    assert (
        journal.read_records(layout.get_journal_path(get_shard_index("c", 4), 4))["c"] == expected
    )
    assert journal.read_records(*layout.list_journals()).keys() == {"a", "c"}


def test_released_lines_are_read_and_the_last_one_is_valid(tmp_path):
    path = tmp_path / "0.jsonl"
    path.write_text(
        """
["a", "labels learned", [null, "first"]]
["a", "labels learned", ["key", "second"]]
["a", "overlays learned", ["key", "third"]]
["a", "overlays learned", null]"""
    )
    assert journal.read_records(path)["a"].exports == {EXPORT: ExportRecord("second", "key")}
