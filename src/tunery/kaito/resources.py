"""Where the work is done and where it goes: `resource` and `tuning.output`."""

import re

from tunery.kaito.draft import Draft
from tunery.kaito.fields import Fields
from tunery.specs.errors import count

# The GPUs of Azure's and AWS's machines with NVIDIA cards. The first pattern that matches counts.
_GPUS = {
    r"standard_nd(96\w+_v[45]|40rs_v2)|(p4de?|p5|p5en?|g5|g6e?)\.(48xlarge)|p4de?\.24xlarge": 8,
    r"standard_nc(96ads_a100_v4|24r?s_v3|64as_t4_v3)|g(5|6e?)\.(12|24)xlarge|g4dn\.12xlarge": 4,
    r"standard_(nc48ads_a100_v4|nc80adis_h100_v5|nc12s_v3|nv72ads_a10_v5)": 2,
    r"standard_(nc24ads_a100_v4|ncc?40ads_h100_v5|nc6s_v3|nc(4|8|16)as_t4_v3|nv36adm?s_a10_v5)": 1,
    r"(g4dn|g5|g6e?|gr6)\.(2|4|8|16)?xlarge": 1,
}


def place(resource: Fields, draft: Draft, on_server: bool) -> int:
    """The number of GPUs that KAITO would use, each of which takes a batch of its own."""
    draft.pass_over(resource, "labelSelector", "preferredNodes", "partition")
    nodes, instance = resource.count("count", 1), resource.get_or("instanceType", "")[:100]
    gpus = next((number for names, number in _GPUS.items() if re.fullmatch(names, instance.lower())), None)
    if instance and gpus is None:
        draft.warn(
            f"resource.instanceType: tunery does not know {instance}, and counts one GPU for it. "
            "If it has more, set train.processes to their number.",
            unless="train.processes",
        )
    gpus = gpus or draft["train.processes"] or 1

    if on_server:
        draft.set("train.processes", gpus, resource, "instanceType")
        draft.set("parallel.nodes", nodes, resource, "count")
        if instance:
            draft.warn(
                f"resource.instanceType chooses no machine: the job asks for "
                f"{count(draft['train.processes'], 'device')} on a node, and the server picks the node."
            )
    elif gpus * nodes > 1:
        draft.warn(
            f"resource asks for {count(gpus, 'GPU')} on {count(nodes, 'node')}. This run has the batch size "
            "of them all, but one process on this machine. Set train.processes for more, or add --remote.",
            unless="train.processes",
        )
    else:
        draft.pass_over(resource, "instanceType")
    return gpus * nodes


def name_the_output(output: Fields, draft: Draft) -> None:
    for key in ("image", "volumeSource"):
        if output.has(key):
            draft.warn(
                f"Nothing is written to {output.path(key)}. The model goes to --out, or its job's files."
            )
    draft.pass_over(output, "imagePushSecret")
