import io
import os
import pickle
import resource
import sqlite3
import struct
import subprocess
import sys

import pytest
import torch
from verl import DataProto

from tests.support.command import ROOT
from tests.support.dumps import conversation, save_dataproto, trinity_row
from trinity_ops.base.errors import OpsError


class Runs:
    def __init__(self, command):
        self.command = command

    def __reduce__(self):
        return os.system, (self.command,)


class WithState:
    def __init__(self, *state):
        self.state = state

    def __reduce__(self):
        return DataProto, (), self.state


def saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def save_sqlite(path, row):
    meta, tensors = pickle.dumps({"items": [row]}), b'{"0:tokens": {"shape": [3]}}'
    blob = struct.pack("<4sBQQ", b"TRXP", 1, len(meta), 0) + meta + len(tensors).to_bytes(8, "little") + tensors
    with sqlite3.connect(path) as database:
        database.executescript("PRAGMA page_size=512; CREATE TABLE x (id); CREATE TABLE x_blob (id, experience_bytes)")
        database.execute("INSERT INTO x VALUES (1)")
        database.execute("INSERT INTO x_blob VALUES (1, ?)", [blob])


ROW = {"eid": {"batch": 1, "task": 0, "run": 0, "step": 0}, "reward": 1.0, "prompt_length": 1}


@pytest.mark.parametrize("layer", ["outer", "inner"])
def test_a_pickle_that_is_only_a_command_is_named_and_not_run(tmp_path, analysed, layer):
    command = Runs(f"touch {tmp_path}/ran")
    (tmp_path / "d.pkl").write_bytes(pickle.dumps(command if layer == "outer" else WithState(saved(command), {}, {})))
    with pytest.raises(OpsError, match=r"posix\.system.*Nothing in it was run"):
        analysed(tmp_path / "d.pkl")
    assert not (tmp_path / "ran").exists()


def test_a_command_beside_real_episodes_is_not_run(tmp_path, analysed):
    command = Runs(f"touch {tmp_path}/ran")
    save_sqlite(tmp_path / "d.db", ROW | {"info": {"extra": command}})
    assert analysed(save_dataproto(tmp_path / "d.pkl", [1], {"extra": command})).successes == 1
    assert analysed(tmp_path / "d.db").successes == 1 and not (tmp_path / "ran").exists()


def test_a_pickle_that_asks_for_a_huge_table_is_refused_at_once(tmp_path, analysed):
    before = resource.getrlimit(resource.RLIMIT_DATA), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    (tmp_path / "d.pkl").write_bytes(b"\x80\x04N" + pickle.LONG_BINPUT + (2**28).to_bytes(4, "little") + b".")
    with pytest.raises(OpsError, match="damaged"):
        analysed(tmp_path / "d.pkl")
    assert (resource.getrlimit(resource.RLIMIT_DATA), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) == before


def test_any_cut_of_a_pickle_is_an_error(tmp_path, analysed):
    whole = save_dataproto(tmp_path / "d.pkl", [1, 0], tokens=10_000).read_bytes()
    for length in (1, 2, 40, len(whole) // 2, len(whole) - 1):
        (tmp_path / "d.pkl").write_bytes(whole[:length])
        with pytest.raises(OpsError, match="cut short"):
            analysed(tmp_path / "d.pkl")


@pytest.mark.lengthy
@pytest.mark.slow
def test_damaged_files_end_in_a_result_or_a_clear_error_within_time_and_memory(tmp_path, monkeypatch):
    columns = {"messages_list": [conversation(2), conversation(1)], "metrics": [{"success": 1}, {}]}
    for serialiser in ("torch", "numpy"):
        monkeypatch.setenv("VERL_DATAPROTO_SERIALIZATION_METHOD", serialiser)
        save_dataproto(tmp_path / f"{serialiser}.pkl", [1, 0], {"metrics": {"A/success": 0.5}}, **columns)
    save_sqlite(tmp_path / "trinity.db", ROW)
    (tmp_path / "trinity.jsonl").write_text(trinity_row(0, env_steps=2) + trinity_row(1, score=1))
    (tmp_path / "1.jsonl").write_text('{"input": "a", "output": "b", "score": 1.0, "step": 1}\n' * 2)
    (tmp_path / "own.jsonl").write_text('{"taskset": "t", "task": 1, "messages": [{"role": "assistant"}]}\n')
    fuzz = subprocess.run(
        [sys.executable, "-m", "tests.support.fuzz", "600", *tmp_path.iterdir()], cwd=ROOT, timeout=90
    )
    assert fuzz.returncode == 0
