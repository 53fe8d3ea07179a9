import pytest

from tunery.presets import machine
from tunery.presets.hardware import Hardware
from tunery.specs.errors import InputError
from tunery.specs.hardware import HardwareOptions

LIMIT, HELD_BY_OTHERS = 21 * 10**9, 20 * 10**9
LAPTOP = Hardware("cpu", cores=4, memory=8 * 10**9)


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/",
            {
                "cpu.max": "50000 100000",
                "memory.max": LIMIT,
                "memory.stat": f"anon {HELD_BY_OTHERS}\nfile 999999999",
            },
        ),
        (
            "0::/pod/job",
            {
                "pod/job/cpu.max": "max 100000",
                "pod/job/memory.max": "max",
                "pod/cpu.max": "100000 100000",
                "pod/memory.max": LIMIT,
                "pod/memory.stat": f"anon {HELD_BY_OTHERS}",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "cpu/job/cpu.cfs_quota_us": 70000,
                "cpu/job/cpu.cfs_period_us": 100000,
                "memory/job/memory.limit_in_bytes": LIMIT,
                "memory/job/memory.stat": f"total_rss {HELD_BY_OTHERS}",
            },
        ),
    ],
)
def test_a_limit_on_any_group_above_the_process_counts(tmp_path, own, files):
    assert machine.free_memory(tmp_path) > 10**9
    for name, content in {
        "proc/self/cgroup": own,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (machine.usable_cores(tmp_path), machine.free_memory(tmp_path)) == (1, 10**9)


@pytest.mark.parametrize(
    ("options", "device", "gigabytes", "has_bf16"),
    [
        ({"memory": "2048MiB"}, "cpu", 2.147483648, False),
        ({"gpu": "Tesla T4"}, "cuda", 15, False),
        ({"gpu": "NVIDIA A100-SXM4-80GB"}, "cuda", 80, True),
        ({"gpu": "A100 80 GB"}, "cuda", 80, True),
        ({"gpu": "a100-80g"}, "cuda", 80, True),
        ({"gpu": "A10G"}, "cuda", 23, True),
        ({"gpu": "rtx 4090"}, "cuda", 24, True),
        ({"gpu": "B9000", "gpu_memory": "6 GB"}, "cuda", 6, True),
        ({"gpu_memory": 12}, "cuda", 12, True),
    ],
)
def test_described_hardware(options, device, gigabytes, has_bf16):
    described = LAPTOP.described(HardwareOptions(**options))
    assert (described.device, described.limit, described.has_bf16) == (
        device,
        pytest.approx(gigabytes * 1e9),
        has_bf16,
    )
    assert described.described(HardwareOptions(gpu="none")).device == "cpu"


def test_an_unknown_gpu_needs_its_memory():
    with pytest.raises(InputError, match=r"no figures for 'B9000'.*hardware\.gpu_memory"):
        LAPTOP.described(HardwareOptions(gpu="B9000"))


@pytest.mark.parametrize("name", ["2x A100", "A100 x8", "8xH100"])
def test_several_gpus_are_not_taken_for_one(name):
    with pytest.raises(InputError, match="uses one GPU"):
        LAPTOP.described(HardwareOptions(gpu=name))


def test_a_real_run_can_be_given_less_than_the_machine_has_but_not_more():
    assert LAPTOP.capped(HardwareOptions(cores=64, memory=2)) == Hardware("cpu", cores=4, memory=2 * 10**9)
