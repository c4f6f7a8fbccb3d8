"""Decodes the text of a batch's bunsetsu."""

import numpy as np

from kakari.runtime.data.batch import Batch


def get_bunsetsu_texts(
    batch: Batch, sentence_index: int | None = None, *, keep_whitespace: bool = False
) -> list[str]:
    """Return the text of each bunsetsu of one sentence, or of all sentences if `sentence_index` is None.

    With `keep_whitespace`, whitespace between two bunsetsu belongs to the first, and the texts of a
    sentence concatenate to the whole sentence.
    """
    trees = batch.require_trees().trees
    sentence_start = sentence_index or 0
    sentence_end = len(batch) if sentence_index is None else sentence_index + 1
    rows = slice(trees.offsets.item(sentence_start), trees.offsets.item(sentence_end))
    starts = batch.token_start.take(trees.first_token[rows])
    if keep_whitespace:
        sentences = slice(sentence_start, sentence_end)
        starts[trees.offsets[sentences] - rows.start] = batch.text_offsets[sentences]
        ends = np.append(starts[1:], batch.text_offsets[sentence_end])
    else:
        ends = batch.token_end.take(trees.end_token[rows] - 1)
    data = batch.text.data
    return [str(data[start:end], "utf-8") for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
