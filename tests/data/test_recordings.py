"""Recordings: their formats, the ways of listing them, and the ones that cannot be used."""

import json
import shutil

import numpy as np
import pytest

import tunery
from tests.runs import write_jsonl
from tests.toy_data import CHAT, SPEECH, TEXT, recording, tone
from tunery.data import limits
from tunery.data.audio.recordings import pieces_of, recording_in_request, samples_of
from tunery.data.reading import read_dataset
from tunery.data.rows import BadRow
from tunery.specs.errors import InputError
from tunery.storage.confinement import CONFINED_VARIABLE

KINDS = ("animal", "colour", "fruit")


@pytest.fixture
def folder(tmp_path):
    (clips := tmp_path / "data" / "clips").mkdir(parents=True)
    for kind in KINDS:
        (clips / f"{kind}.wav").write_bytes(recording(tone(kind)))
    return clips.parent


def pitch_of(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def heard(data):
    return [(round(pitch_of(samples_of(one["audio"])), -1), one["text"]) for one in data.records]


RIGHT = [(220, "animal"), (440, "colour"), (880, "fruit")]


@pytest.mark.parametrize(
    ("format", "subtype", "rate", "channels"),
    [
        *(("WAV", "PCM_16", 16_000, 1), ("WAV", "PCM_24", 96_000, 6), ("WAV", "PCM_U8", 11_025, 2)),
        *(("WAV", "FLOAT", 22_050, 1), ("WAV", "ULAW", 8000, 1), ("FLAC", None, 44_100, 2)),
        *(
            ("MP3", None, 44_100, 2),
            ("MP3", None, 8000, 1),
            ("OGG", "VORBIS", 32_000, 2),
            ("OGG", "OPUS", 48_000, 1),
        ),
    ],
)
def test_any_format_rate_and_number_of_channels_gives_the_same_sound(format, subtype, rate, channels):
    sound = np.zeros((rate, channels))
    sound[:, -1] = tone("colour", 1, rate)
    samples = samples_of(recording_in_request(recording(sound, rate, format, subtype), "a"))
    assert len(samples) == 16_000 and pitch_of(samples) == 440
    assert (samples - tone("colour", 1, 16_000) / channels)[2000:-2000].std() < 0.02


def test_what_is_too_high_for_the_model_is_filtered_out_and_not_folded_down():
    high = 0.5 * np.sin(2 * np.pi * 15_000 * np.arange(48_000) / 48_000)
    assert np.abs(samples_of(recording_in_request(recording(high, 48_000), "a")))[500:-500].max() < 1e-3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,transcription\n" + "".join(f"clips/{k}.wav,{k}\n" for k in KINDS)),
        ("train.tsv", "path\tsentence\tage\n" + "".join(f"{k}.wav\t{k}\t\n" for k in KINDS)),
        ("list.csv", "".join(f"clips\\{k}.wav; {k} \r\n" for k in KINDS)),
        (
            "m.json",
            "".join(
                json.dumps({"audio_filepath": f"clips/{k}.wav", "duration": 0.1, "text": k}) + "\n"
                for k in KINDS
            ),
        ),
    ],
    ids=["metadata", "common voice", "no header", "nemo"],
)
def test_a_table_is_read_alone_in_its_folder_and_in_an_archive(folder, name, content):
    (folder / name).write_text(content)
    archives = [shutil.make_archive(folder.parent / "all", kind, folder) for kind in ("zip", "gztar")]
    for source in (folder / name, folder, *archives):
        data = read_dataset(source)
        assert (data.task, heard(data)) == (SPEECH, RIGHT)
        assert {one["audio"]["seconds"] for one in data.records} == {0.5}


def test_a_text_file_beside_each(folder):
    with pytest.raises(InputError, match=r"have no transcripts. Add a metadata.csv"):
        read_dataset(folder)
    for kind in KINDS:
        (folder / f"clips/{kind}.txt").write_text(f"{kind}\n", encoding="utf-16")
    assert heard(read_dataset(folder)) == RIGHT


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "csv"])
def test_parts_of_one_file_are_cut_out_and_can_be_written_to_a_file_of_their_own(tmp_path, ending):
    (tmp_path / "all.flac").write_bytes(recording(np.concatenate([tone(k, 1) for k in KINDS]), format="FLAC"))
    rows = [
        {"audio_filepath": "all.flac", "offset": n, "duration": 1, "text": k} for n, k in enumerate(KINDS)
    ]
    data = read_dataset(write_jsonl(tmp_path / "manifest.jsonl", rows))
    assert heard(data) == RIGHT and len(set(data.digest.keys)) == 3
    tunery.convert(tmp_path / "manifest.jsonl", out=tmp_path / f"one.{ending}")
    (tmp_path / "all.flac").unlink()
    assert heard(read_dataset(tmp_path / f"one.{ending}")) == RIGHT


def test_start_and_end_cut_a_file_that_rows_share_and_only_describe_any_other(folder):
    (folder / "all.wav").write_bytes(recording(np.concatenate([tone(kind, 1) for kind in KINDS])))
    for name in ("all.wav", "clips/{}.wav"):
        rows = [
            {"file_name": name.format(k), "start": n, "end": n + 1, "text": k} for n, k in enumerate(KINDS)
        ]
        assert heard(read_dataset(write_jsonl(folder / "m.jsonl", rows))) == RIGHT
    rows = [{"file_name": "all.wav", "start": n, "end": 3 * n + 1, "text": "a"} for n in range(2)]
    data = read_dataset(write_jsonl(folder / "m.jsonl", rows))
    assert len(data) == 1 and "ends before its part does" in data.warnings[0]


def test_a_missing_recording_is_not_replaced_by_another_speakers(tmp_path):
    for name in ("ann/wav/2.wav", "bob/wav/1.wav"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(recording(tone()))
    names = ("ann/wav/1.wav", "ann/wav/2.wav", "bob/wav/1.wav")
    write_jsonl(tmp_path / "m.jsonl", [{"audio_filepath": f"/elsewhere/{one}", "text": one} for one in names])
    data = read_dataset(tmp_path)
    assert [(one["audio"]["name"], one["text"]) for one in data.records] == [(one, one) for one in names[1:]]
    assert "ann/wav/1.wav" in data.warnings[0]


@pytest.mark.parametrize(
    ("row", "name", "task"),
    [
        ({"question": "Is it here?", "answer": "It is here."}, "audio", CHAT),
        ({"text": "All that was said in it."}, "source", "language-modeling"),
        ({"transcription": "All that was said in it.", "category": "a"}, "file_name", TEXT),
    ],
)
def test_text_may_say_which_recording_it_came_from(tmp_path, row, name, task):
    rows = [row | {name: f"call-{number}.wav"} for number in range(12)]
    assert read_dataset(write_jsonl(tmp_path / "a.jsonl", rows)).task == task


def test_a_category_beside_recordings_that_are_here_only_describes_them(folder):
    rows = [{"file_name": f"clips/{kind}.wav", "transcription": kind, "category": "a"} for kind in KINDS]
    assert heard(read_dataset(write_jsonl(folder / "m.jsonl", rows))) == RIGHT


NOISE = np.random.default_rng(0).uniform(-1, 1, 40_000)
BAD = {
    "junk.wav": (b"no sound at all", "is damaged, or is no WAV"),
    "empty.mp3": (b"", "is damaged, or is no WAV"),
    "half.wav": (recording(tone())[:3000], "damaged or cut short"),
    "half.flac": (recording(NOISE, format="FLAC")[:30_000], "damaged"),
    "half.aiff": (recording(NOISE, format="AIFF")[:30_000], "damaged or cut short"),
    "most.ogg": (recording(NOISE, format="OGG")[:-2000], "damaged or cut short"),
    "nan.wav": (recording(np.full(800, np.nan), subtype="FLOAT"), "damaged or cut short"),
    "phone.m4a": (b"\0\0\0\x18ftypM4A " + bytes(99), "Convert it to WAV"),
    "quiet.wav": (recording(0.2 + tone() / 1000), "with only silence"),
    "nothing.wav": (recording(np.zeros(0)), "with only silence"),
    "gone.wav": (None, "not found"),
}


@pytest.fixture
def spoilt(folder):
    for name, (content, _) in BAD.items():
        if content is not None:
            (folder / "clips" / name).write_bytes(content)
    (folder / "clips/long.wav").write_bytes(recording(tone(seconds=31)))
    rows = [*(f"{kind}.wav,{kind}" for kind in KINDS), *(f"{name},words" for name in (*BAD, "long.wav"))]
    (folder / "metadata.csv").write_text("\n".join(["file_name,text", *rows]))
    return folder


def test_each_bad_recording_is_named_and_the_rest_are_used(spoilt, train):
    result = train(SPEECH, {"train.max_steps": 1}, data=spoilt).result
    assert result.train_examples == 3
    for name, why in {**{name: why for name, (_, why) in BAD.items()}, "long.wav": "over 30 seconds"}.items():
        assert any(name in warning and why in warning for warning in result.warnings), name
    predicted = tunery.predict(result.model, spoilt)
    assert [bool(one["text"]) for one in predicted.predictions] == [True] * 3 + [False] * len(BAD) + [True]
    assert "damaged" in predicted.predictions[3]["error"] and "error" not in predicted.predictions[11]
    assert "gave no text for 2 recordings with only silence" in str(predicted.warnings)


def test_inspect_finds_them_too(spoilt, tiny_model):
    found = tunery.inspect(spoilt, model=tiny_model("whisper"))
    assert (found.examples, found.usable, found.audio.longest, found.audio.sample_rates) == (
        15,
        4,
        31,
        {8000: 4},
    )
    assert all(name in str(found.warnings) for name in (*BAD, "long.wav"))
    assert found.records[0]["audio"] == {"name": "clips/animal.wav", "seconds": 0.5, "sample_rate": 8000}


def test_a_small_file_cannot_hold_endless_sound(monkeypatch):
    monkeypatch.setattr(limits, "MAX_AUDIO_SECONDS", 1)
    with pytest.raises(BadRow, match="longer than the limit"):
        recording_in_request(recording(np.zeros(16_000), format="FLAC"), "a")


def test_a_long_recording_is_cut_in_its_pauses_and_its_silence_is_left_out():
    parts = [tone(seconds=24), np.zeros(8000), tone(seconds=20), np.zeros(8000 * 70), tone(seconds=3)]
    pieces = pieces_of(recording_in_request(recording(np.concatenate(parts)), "a"))
    spans = [(piece.start, piece.start + piece.recording["seconds"]) for piece in pieces]
    assert len(spans) == 3 and all(end - start < 30.001 for start, end in spans)
    assert (
        24 < spans[0][1] == spans[1][0] < 25 and spans[1][1] > 45 and spans[2][0] < 115 < spans[2][1] == 118
    )
    energy = sum(np.square(samples_of(piece.recording)).sum() for piece in pieces)
    assert energy == pytest.approx(47 * 16_000 * 0.3**2 / 2, rel=1e-3)


def test_on_a_server_a_manifest_reaches_only_its_own_files(folder, monkeypatch):
    manifest = write_jsonl(
        folder / "m.jsonl", [{"audio_filepath": str(folder / "clips/fruit.wav"), "text": "a"}]
    )
    assert len(read_dataset(manifest)) == 1
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    with pytest.raises(InputError, match="Upload a folder or a zip of the table and its recordings"):
        read_dataset(manifest)


def test_the_public_digits(shared_data):
    data = read_dataset(shared_data / "spoken-digits.zip", splits=["test"])
    assert (data.task, len(data), data.warnings, data.records[0]["text"]) == (SPEECH, 120, [], "zero")
