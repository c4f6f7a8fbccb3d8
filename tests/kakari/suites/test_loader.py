"""Suites as batches."""

from kakari.runtime.data.batch import ROOT_HEAD, UNANNOTATED
from kakari.suites.loader import read_gold_batches


def test_read_gold_batches_leaves_omitted_arcs_unannotated(project):
    project.write_suite("弱火で =P>[煮る] / 切った => 大根を / 煮る。", "猫が鳴く。")
    annotated, raw = read_gold_batches("suites/main.txt", project.compile_grammar().config)
    assert annotated.trees.heads.tolist() == [3, 2, UNANNOTATED, ROOT_HEAD]
    assert annotated.trees.labels.tolist()[:3] == [1, UNANNOTATED, UNANNOTATED]
    assert (raw.trees, raw.origin.line_numbers.tolist()) == (None, [2])
