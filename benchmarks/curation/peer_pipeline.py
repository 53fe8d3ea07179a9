"""The same stages in datatrove. It runs in the peer's own environment: INPUT OUTPUT CORES all|duplicates.

Where datatrove has rules that tunery lacks, they are off. Nothing is compressed, and workers are forked.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import exact_dedup as exact
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
from datatrove.pipeline.formatters import FTFYFormatter, PIIFormatter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def text_of(document) -> bytes:
    return document.text.encode()


def main(source: str, out: str, cores: int, has_filters: bool) -> None:
    def run(name, tasks, *pipeline):
        workers, logs = min(cores, tasks), f"{out}/logs/{name}"
        LocalPipelineExecutor(list(pipeline), tasks, workers, logs, start_method="fork").run()

    def writer(name):
        return JsonlWriter(f"{out}/{name}", compression=None)

    same, near = exact.ExactDedupConfig(content_getter=text_of), minhash.MinhashConfig()
    cleaning = [
        FTFYFormatter(unescape_html=False),
        GopherQualityFilter(
            min_doc_words=50,
            max_doc_words=None,
            min_avg_word_length=1.5,
            max_avg_word_length=12,
            max_symbol_word_ratio=0.2,
            max_bullet_lines_ratio=None,
            max_ellipsis_lines_ratio=0.5,
            max_non_alpha_words_ratio=0.4,
            min_stop_words=1,
            exclusion_writer=writer("removed/quality"),
        ),
        GopherRepetitionFilter(
            dup_line_frac=None,
            dup_para_frac=None,
            dup_line_char_frac=0.5,
            dup_para_char_frac=None,
            top_n_grams=((2, 0.5), (3, 0.5), (4, 0.5)),
            dup_n_grams=((10, 0.5),),
            exclusion_writer=writer("removed/repetition"),
        ),
        writer("clean"),
    ]
    clean = f"{out}/clean" if has_filters else source
    signing = exact.ExactDedupSignature(f"{out}/hashes", same)
    run("clean", cores, JsonlReader(source), *(cleaning if has_filters else []), signing)
    run("find", 1, exact.ExactFindDedups(f"{out}/hashes", f"{out}/copies", same))
    run(
        "sign",
        cores,
        JsonlReader(clean),
        exact.ExactDedupFilter(f"{out}/copies", same, writer("removed/exact")),
        writer("unique"),
        minhash.MinhashDedupSignature(f"{out}/signatures", near),
    )
    run(
        "buckets",
        near.num_buckets,
        minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/pairs", config=near),
    )
    run("cluster", 1, minhash.MinhashDedupCluster(f"{out}/pairs", f"{out}/clusters", near))
    run(
        "write",
        cores,
        JsonlReader(f"{out}/unique"),
        minhash.MinhashDedupFilter(f"{out}/clusters", writer("removed/near")),
        *([PIIFormatter()] if has_filters else []),
        writer("kept"),
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4] == "all")
