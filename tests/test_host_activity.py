"""Telemetry, scheduling, locks and MPI."""

import os

import pytest
from conftest import STANDIN, compile_c
from pytest import approx
from support import PROGRAMS
from support.profiles import fail, query
from support.stacks import notes
from support.wavetap import EXECUTABLE, Recording, execute


def tracks(recording):
    return {track["name"]: track for track in recording.report["telemetry"]}


def test_process_and_machine_tracks(record, sampled):
    recording = record(sampled, "uses_things", flags=["--profile", "cpu,memory"])
    found = tracks(recording)
    assert found["Resident memory"]["max"] == approx(205 << 20, rel=0.05) and 20 < found["CPU"]["max"] < 115
    assert (
        found["Page faults"]["max"] > 100
        and found["Read"]["max"] > 1e8
        and found["CPU frequency"]["mean"] > 300
    )
    assert found["Interrupts"]["mean"] > 0 and found["Interrupts"]["pid"] is None
    assert ("cycles" in found) + sum("hardware counters" in note for note in notes(recording)) == 1
    most = query("select max(value) from telemetry where name = 'Resident memory'", recording.file("*.db"))
    assert most == [(found["Resident memory"]["max"],)]


def test_only_what_is_asked_for(record, sampled):
    assert tracks(record(sampled, "deep", 1)) == {}
    assert {"Resident memory", "CPU"} & set(
        tracks(record(sampled, "deep", 1, flags=["--profile", "memory"]))
    ) == {"Resident memory"}
    assert "cannot go with" in fail("run", "--profile", "none,cpu", "--", "true", status=2)


def test_gpu_tracks(record, tmp_path):
    (tmp_path / "lib").mkdir()
    for name in ["libnvidia-ml.so.1", "libamd_smi.so"]:
        compile_c(tmp_path / "lib" / name, STANDIN / "management.c", "-shared", "-fPIC")
    env = {"LD_LIBRARY_PATH": str(tmp_path / "lib"), "ROCM_PATH": str(tmp_path)}
    recording = record("sleep", 0.3, flags=["--profile", "gpu"], env=env)
    assert {name: track["mean"] for name, track in tracks(recording).items()} == {
        **{"GPU 0 use": 41, "GPU 0 memory": 5 << 32, "GPU 0 power": 312},
        **{"GPU 1 use": 77, "GPU 1 memory": 3 << 32, "GPU 1 power": 250, "GPU 1 temperature": 61},
    }
    assert recording.said.count("does not report its temperature") == 1


@pytest.mark.skipif(
    os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd"), reason="needs a machine with no GPU"
)
def test_a_missing_source_is_named_once(record):
    assert record("sh", "-c", "true | true", flags=["--profile", "gpu"]).said.count("no GPU telemetry") == 1


def test_turns_on_a_core_add_up_to_the_cpu_time(record, sampled):
    # Threads that start while the C library's symbols are being read miss their first turns.
    script = f"sleep 1; {sampled} deep 1 & {sampled} deep 1; wait"
    recording = record("taskset", "-c", 0, "sh", "-c", script, verb="sample")
    rivals = [thread for thread in recording.report["threads"] if thread["cpu_ns"] > 2e8]
    assert len(rivals) == 2 and all(
        thread["preemptions"] > 10 and thread["preempted_ns"] > 1.5e8 for thread in rivals
    )
    turns = """select sum(s.extdata ->> 'end' - timestamp) from rocpd_sample s
        join rocpd_track k on k.id = track_id where s.extdata ->> 'core' = 0 and tid = """
    for thread in rivals:
        assert query(f"{turns} {thread['tid']}", recording.file("*.db")) == [
            (approx(thread["cpu_ns"], rel=0.25),)
        ]


def test_locks_barriers_and_joins(record, sampled):
    recording = record(sampled, "locks", flags=["--trace", "pthread"])
    calls = recording.by_name("api")
    counts = {"barrier_wait": 2, "join": 3, "rwlock_rdlock": 1, "rwlock_wrlock": 1, "spin_lock": 1}
    assert (
        recording.stdout == "1\n" and {name: calls[f"pthread_{name}"]["calls"] for name in counts} == counts
    )
    assert calls["pthread_mutex_lock"]["max_ns"] > 1.5e8 and calls["pthread_join"]["max_ns"] > 0.9e8
    assert record(sampled, "locks", flags=["--trace", "all"]).report["api"]["count"] == 0


@pytest.mark.parametrize("kind", ["openmpi", "mpich"])
@pytest.mark.parametrize(
    "is_outside", [False, True], ids=["a wavetap for each rank", "one around the launcher"]
)
def test_mpi(record, tmp_path, kind, is_outside):
    program, folder = tmp_path / "ranks", record.folder()
    assert execute(f"mpicc.{kind}", "-O2", "-o", program, PROGRAMS / "mpi_cases.c").returncode == 0
    launcher = [
        f"mpirun.{kind}",
        "-n",
        2,
        *["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"] * (kind == "openmpi"),
    ]
    recorder = [EXECUTABLE, "run", "-o", folder, "--trace", "default,mpi", "--"]
    result = execute(*(recorder + launcher if is_outside else launcher + recorder), program)
    assert sorted(result.stdout.split()) == ["0,1,1", "1,0,1"], result.stderr
    recording = Recording(folder)
    expected = {"MPI_Init": 2, "MPI_Allreduce": 10, "MPI_Sendrecv": 2, "MPI_Barrier": 2, "MPI_Finalize": 2}
    assert recording.calls("api") == expected and recording.by_name("api")["MPI_Barrier"]["max_ns"] > 2e8
