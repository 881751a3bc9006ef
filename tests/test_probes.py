"""What patchers get wrong. Each case checks its own result, and its calls are counted."""

import json
import re
import sys
from functools import cache

import pytest
from support import FIXTURES, PROGRAMS, WORKLOADS
from support.probes import EVERY_FUNCTION, MODES, compiled, function_calls, probed, rewritten
from support.wavetap import EXECUTABLE, Recording, execute, wavetap

BUILDS = [f"{compiler} -O{level}" for compiler in ["g++", "clang++"] for level in range(4)]
OTHER_BUILDS = ["g++ -Os -no-pie -fno-pie -fcf-protection", "clang++ -Os -fno-plt"]
EACH_CASE = ["sh", "-c", 'for case; do "$0" "$case"; echo "$case $?"; done 2>/dev/null']

TRAPS = {
    "none": {},
    "fork": {},
    "exec": {},
    "throw": {"thrower": 500},
    "longjmp": {"jumper": 500},
    "pthread_exit": {"leave": 5, "thread_main": 1},
    "swapcontext": {"resume": 100, "yield_out": 100, "fibre": 1},
    "deep": {"recurse": 20001},
    "return_address": {"caller_address": 2},
    "backtrace": {"frames": 10},
    "avx": {"wide": 1, "twice": 200000},
    "x87": {"third": 200000},
    "ipa_ra": {"live_registers": 200000, "gentle": 200000},
    "early_loop": {"early_loop": 1},
    "jump_in": {"host": 1, "guest": 1},
    "tiny": {"tiny": 1, "after_tiny": 1},
}
FATAL_TRAPS = {"kill": 137, "segv": 139}
CASES = {
    "signal": {},
    "signal_stack": {},
    "siglongjmp": {"after_jumps": 2000},
    "siglongjmp_stack": {},
    "tail": {"tail_indirect": 100, "conditional_tail": 100, "tail_direct": 110, "tail_last": 160},
    "table": {"dispatch": 80, "interpret": 1, "interpret_relative": 1},
    "cold": {"partly_cold": 100, "complain": 15},
    "shapes": {"landing": 1, "red_zone": 1, "red_zone_reader": 1, "sets_flags": 2, "call_first": 1},
    "rethrow": {"throw_again": 100, "first_throw": 100},
    "cancel": {"cancelled": 5},
    "threads": {"on_thread": 320000},
    "vfork": {"in_vfork_child": 1},
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def built(name, how):
        output, rpath = tmp_path_factory.mktemp(name) / name, "-Wl,-rpath,$ORIGIN"
        return compiled(output, *how.split(), "-pthread", PROGRAMS / f"{name}.cpp", "-ldl", rpath)

    return built


def assert_counts(recording, *expected):
    expected, calls = (
        {name: count for each in expected for name, count in each.items()},
        function_calls(recording),
    )
    assert {name: calls.get(name) for name in expected} == expected and recording.lost == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("how", BUILDS + OTHER_BUILDS)
def test_every_trap(record, built, how, mode):
    recording = probed(record, mode, built("traps", how), *TRAPS, *FATAL_TRAPS, launcher=EACH_CASE)
    survivors = "".join(f"PASS\n{case} 0\n" for case in TRAPS)
    assert recording.stdout == survivors + "".join(
        f"{case} {status}\n" for case, status in FATAL_TRAPS.items()
    )
    # Each case marks before and after, the fatal ones only before, and `fork` and `exec` once more.
    marks = 2 * len(TRAPS) + len(FATAL_TRAPS) + 2
    assert_counts(recording, {"marks": marks, "mark": 1000 * marks}, *TRAPS.values())


@pytest.mark.parametrize(("how", "mode"), zip(BUILDS + OTHER_BUILDS, [*MODES, *MODES, *reversed(MODES)] * 2))
def test_signals_tail_calls_tables_cold_parts_and_threads(record, built, how, mode):
    flags = ["--traps"]  # Some builds leave a lone `ret` after a call, or in a jump table.
    recording = probed(record, mode, built("probe_cases", how), *CASES, launcher=EACH_CASE, flags=flags)
    assert re.sub(r"in_handler=.*\n", "", recording.stdout) == "".join(f"PASS\n{case} 0\n" for case in CASES)
    counted = {
        name: sum(map(int, re.findall(rf"{name}=(\d+)", recording.stdout))) for name in ["in_handler", "spin"]
    }
    assert_counts(recording, counted, *CASES.values())


@pytest.mark.parametrize("how", ["g++ -O2", "clang++ -O1"])
def test_counters_and_loop_probes_change_no_result(record, built, how):
    flags = ["--coverage", "basic_block", "--time", "--loops"]
    for name, cases in [("traps", TRAPS), ("probe_cases", CASES)]:
        recording = probed(record, "start-up", built(name, how), *cases, launcher=EACH_CASE, flags=flags)
        assert recording.stdout.count("PASS") == len(cases) and "WRONG" not in recording.stdout
        assert_counts(recording, *cases.values())


@pytest.mark.parametrize("how", ["-O1", "-Os", "-O1 -fno-pie -no-pie", "-O1 -fPIC -mcmodel=large"])
def test_every_case_of_a_table_is_found(record, tmp_path, how):
    program = compiled(tmp_path / "tables", "gcc", *how.split(), PROGRAMS / "table_cases.c")
    recording = probed(record, "start-up", program, flags=["--traps"])
    assert recording.stdout == execute(program).stdout
    assert_counts(recording, {"by_switch": 8, "by_difference": 8, "main": 1})


@pytest.mark.parametrize("how", ["-fsanitize=address", "-fsanitize=address -static-libasan"])
def test_a_rewritten_program_with_a_sanitizer_runs_alone(tmp_path, how):
    program = compiled(tmp_path / "calls", "gcc", "-O1", *how.split(), WORKLOADS / "calls.c")
    assert (
        wavetap(
            "instrument", "--functions", "^leaf$", "--rewrite", tmp_path / "copy", "--", program
        ).returncode
        == 0
    )
    result = execute(tmp_path / "copy", 9, cwd=tmp_path)
    assert result.returncode == 0 and function_calls(Recording(tmp_path / "wavetap-output")) == {"leaf": 9}, (
        result.stderr
    )


def test_a_thread_that_is_cancelled_at_once_still_starts(record, built):
    assert record(built("probe_cases", "g++ -O2"), "cancel", flags=["-f", "none"]).stdout == "PASS\n"


def test_a_stripped_program_has_the_same_functions(built, tmp_path):
    def available(program):
        result = wavetap("instrument", *EVERY_FUNCTION, "--exe-only", "--simulate", "--json", "--", program)
        return json.loads(result.stdout)["available"]

    program = built("probe_cases", "g++ -O2")
    symbols = [line.split() for line in execute("readelf", "-sW", program).stdout.splitlines()]
    functions = {row[1]: row for row in symbols if row[3:4] == ["FUNC"] and row[6] != "UND"}.values()
    whole = [row for row in functions if ".cold" not in row[7]]
    execute("strip", "-o", tmp_path / "stripped", program)
    assert len(whole) < len(functions) and available(program) == len(whole)
    # The C library's start-up code has neither a size nor an unwind entry.
    assert available(tmp_path / "stripped") == len([row for row in whole if row[2] != "0"])


@pytest.mark.parametrize("mode", MODES)
def test_traps_leave_sigtrap_to_the_program(record, built, mode):
    program = built("probe_cases", "g++ -O2")
    recording = probed(record, mode, program, "traps", flags=["--traps"])
    assert recording.stdout == "PASS\n" and function_calls(recording)["only_return"] == 100


def test_hard_functions_are_skipped_with_their_reasons(built):
    result = wavetap(
        "instrument", *EVERY_FUNCTION, "--simulate", "--json", "--", built("probe_cases", "g++ -O2")
    )
    reasons = {row["name"]: row["reason"] for row in json.loads(result.stdout)["excluded"]}
    assert "needs a trap" in reasons["only_return"] and "no instructions" in reasons["with_data"]


@pytest.mark.parametrize("mode", MODES)
def test_a_library_is_probed_before_its_constructor_at_each_load(record, built, mode):
    program = built("probe_cases", "g++ -O2")
    library = compiled(
        program.with_name("libprobed.so"), "cc", "-O2", "-shared", "-fPIC", PROGRAMS / "probed_library.c"
    )
    if mode == "rewritten":
        recording = record(program, "dlopen", rewritten(library, program.with_name("libcopy.so")).name)
    else:
        recording = record(
            program, "dlopen", library.name, flags=["--functions", "^in_library$"], verb="instrument"
        )
    assert recording.stdout == "PASS\n" and function_calls(recording)["in_library"] == 40


def test_a_linked_librarys_constructor_is_probed(record, tmp_path):
    library = compiled(
        tmp_path / "libprobed.so", "cc", "-O2", "-shared", "-fPIC", PROGRAMS / "probed_library.c"
    )
    program = compiled(tmp_path / "calls", "cc", WORKLOADS / "calls.c", "-Wl,--no-as-needed", library)
    calls = function_calls(record(program, 7, flags=EVERY_FUNCTION, verb="instrument"))
    assert (calls["in_library"], calls["leaf"], calls["main"]) == (1, 7, 1)


@pytest.mark.parametrize("mode", MODES)
def test_samples_in_probes_have_whole_stacks(record, tmp_path, mode):
    program = compiled(tmp_path / "calls", "cc", "-O2", WORKLOADS / "calls.c")
    # Counters run in the trampolines alone, so that is where most samples land.
    recording = probed(record, mode, program, 200_000_000, flags=["--coverage", "basic_block"])
    assert wavetap("convert", "-f", "folded", "-o", tmp_path / "folded", recording.folder).returncode == 0
    [folded] = (tmp_path / "folded").glob("*.folded")
    stacks = dict(line.rsplit(" ", 1) for line in folded.read_text().splitlines())
    in_leaf = sum(int(count) for stack, count in stacks.items() if stack.endswith(";main;leaf"))
    assert recording.report["samples"]["truncated"] == 0 and in_leaf > 10, stacks


def test_the_samplers_own_calls_into_python_are_not_counted(record):
    flags = ["--functions", "^(Py_IsInitialized|PyGILState_GetThisThreadState)$", "--modules", "python"]
    command = [sys.executable, "-Sc", "sum(x * x for x in range(3_000_000))"]
    quiet, sampled = (
        record(*command, flags=[*flags, "--frequency", rate], verb="instrument") for rate in [0, 2000]
    )
    assert function_calls(sampled) == function_calls(quiet) and sampled.report["samples"]["count"] > 50


def test_a_file_that_was_rewritten_in_the_first_format_records(tmp_path):
    result = execute(FIXTURES / "rewritten-1", 9, env={"PATH": str(EXECUTABLE.parent)}, cwd=tmp_path)
    recording = Recording(tmp_path / "wavetap-output", result)
    assert function_calls(recording) == {"main": 1, "leaf": 9}
    assert recording.report["coverage"]["functions"] == {"covered": 2, "all": 2}


def test_gdb_stops_in_a_rewritten_program(tmp_path):
    program = rewritten(
        compiled(tmp_path / "calls", "cc", "-O2", "-g", WORKLOADS / "calls.c"), tmp_path / "copy"
    )
    steps = [
        word for step in ["break leaf", "run", "backtrace", "delete", "continue"] for word in ["-ex", step]
    ]
    said = execute("gdb", "-nx", "-batch", *steps, "--args", program, 3, cwd=tmp_path).stdout
    assert re.search(r"#0 +leaf \(x=.*\n#1 .* in main ", said) and "exited normally" in said, said


def test_a_rewritten_library_that_wavetap_itself_loads_starts_one_recording(tmp_path):
    original = execute("cc", "-print-file-name=libgcc_s.so.1").stdout.strip()
    rewritten(original, tmp_path / "libgcc_s.so.1", "--modules", "libgcc_s")
    program = compiled(tmp_path / "traps", "c++", "-O1", "-pthread", PROGRAMS / "traps.cpp")
    result = execute(program, "throw", env={"LD_LIBRARY_PATH": str(tmp_path)}, cwd=tmp_path, timeout=20)
    assert result.stdout == "PASS\n" and len(list(tmp_path.glob("wavetap-output/*/*.wtap"))) == 1, (
        result.stderr
    )
