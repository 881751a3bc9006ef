"""Native stacks on and off the CPU, and a program that does not notice."""

import shutil
from operator import itemgetter

import pytest
from pytest import approx
from support import PROGRAMS
from support.profiles import analyze, findings, query, succeed
from support.stacks import folded, line_of, notes, shares, under
from support.wavetap import EXECUTABLE, Recording, execute

SOURCE = PROGRAMS / "sampling_cases.cpp"
FAST = ["--frequency", 10_000]


def has_known_shares(recording):
    found = shares(recording)
    return [found["half"], found["third"], found["fifth"]] == approx([50, 30, 20], abs=2)


def test_known_shares_of_cpu_time(record, sampled):
    recording = record(sampled, "shares", verb="sample")
    samples = recording.report["samples"]
    assert has_known_shares(recording) and samples["total_ns"] == approx(2e9, rel=0.05)
    assert samples["count"] == approx(2000, rel=0.1) and sum(folded(recording).values()) == samples["count"]
    assert (
        samples["truncated"] <= 2
        and "burn (sampling_cases.cpp:" in findings(recording.folder)["hot_function"]["cause"]
    )


@pytest.mark.parametrize(
    ("flags", "count"), [([], 30), (["--frequency", 300], 90), (["--profile", "none"], 0)]
)
def test_run_samples_too(record, sampled, flags, count):
    assert record(sampled, "deep", 1, flags=flags).report["samples"]["count"] == approx(count, rel=0.2)


def test_time_in_the_kernel_counts_for_its_caller(record, sampled):
    found = shares(record(sampled, "kernel", verb="sample"))
    assert [found["half"], found["in_kernel"]] == approx([50, 50], abs=4) and found["[kernel]"] > 20


@pytest.mark.parametrize("filter", ["denies_perf", "kills_for_perf"])
def test_a_timer_takes_over_where_perf_is_denied(record, sampled, filter):
    folder = record.folder()
    recording = Recording(
        folder, execute(sampled, filter, EXECUTABLE, "sample", "-o", folder, "--", sampled, "shares")
    )
    assert recording.status == 0 and has_known_shares(recording)
    assert recording.said.count("Sampling ran on a timer") == 1


@pytest.mark.parametrize(
    "options", [["-fomit-frame-pointer"], ["-O0"], ["-fno-omit-frame-pointer", "-no-pie"]], ids=str
)
def test_known_waits_are_under_their_stacks(record, build_sampled, options):
    recording = record(build_sampled(*options), "waits")
    waits = {
        wait["place"]["code"].split()[0]: wait
        for wait in recording.report["waits"]["by_place"]
        if wait["place"]["code"]
    }
    found = [waits[name] for name in ["on_lock", "on_pipe", "on_sleep"]]
    true = [float(seconds) for seconds in recording.stdout.split()]
    assert [wait["total_ns"] / 1e9 for wait in found] == approx(true, abs=0.02 * sum(true))
    assert [wait["reason"] for wait in found] == ["lock", "io", "sleep"]
    assert "waiter" in [thread["name"] for thread in recording.report["threads"]]
    names = [branch["name"] for branch in recording.report["waits"]["tree"]]
    assert {"main", "on_lock"} <= set(names) and "[truncated]" not in names


def test_waits_that_begin_while_wavetap_is_held_up_count_in_full(record, sampled):
    script = 'kill -STOP $PPID; (sleep 0.2; kill -CONT $PPID) & exec "$0" waits'
    recording = record("sh", "-c", script, sampled)
    total_ns = sum(wait["total_ns"] for wait in recording.report["waits"]["by_place"])
    assert total_ns / 1e9 == approx(2 * sum(map(float, recording.stdout.split())), abs=0.15)


@pytest.mark.parametrize("depth", [700, 30_000])
def test_deep_stacks_are_whole(record, sampled, depth):
    stacks = folded(record(sampled, "deep", depth, verb="sample"))
    burning = [stack for stack in stacks if "burn" in stack]
    assert burning and all("main" in stack and stack.count("descend") == depth + 1 for stack in burning)


def test_odd_frames(record, sampled, libraries):
    recording = record(sampled, "odd_frames", *libraries, verb="sample")
    stacks = folded(recording)
    for frames in [
        ["main", "shapes::outer(double)", "void shapes::inlined<double>(double)"],
        ["main", "with_alloca"],
        ["main", "aligned"],
        ["main", "raises", "in_handler"],
        ["in_coroutine"],
        ["main", "first_library", "calls_back"],
        ["main", "other_library", "calls_back"],
    ]:
        assert under(stacks, *frames, "burn") == approx(100, abs=20), frames
    assert recording.report["samples"]["truncated"] <= 3
    for name in ["outer", "inlined"]:
        function = recording.by_name("samples")[f"shapes::{name}"]
        assert (function["file"], function["line"]) == (str(SOURCE), line_of(SOURCE, f"line of {name}"))


def test_a_stack_that_cannot_be_finished_is_marked(record, sampled):
    recording = record(sampled, "no_tables", verb="sample")
    stacks = folded(recording)
    assert recording.report["samples"]["truncated"] == under(stacks, "[truncated]") == approx(100, abs=20)
    assert (
        under(stacks, "[truncated]", "no_tables", "calls_back") > 80
        and "could not be finished" in recording.said
    )


@pytest.mark.parametrize("place", ["beside", "by build id", "nowhere"])
def test_separate_debug_files(record, sampled, tmp_path, place):
    program, debug = tmp_path / "program", tmp_path / "program.debug"
    execute("objcopy", "--only-keep-debug", "--compress-debug-sections", sampled, debug)
    execute("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", sampled, program)
    build_id = execute("readelf", "-n", program).stdout.split("Build ID: ")[1].split()[0]
    if place != "beside":
        moved = (
            tmp_path
            / ".build-id"
            / build_id[:2]
            / (f"{build_id[2:]}.debug" if place != "nowhere" else "gone")
        )
        moved.parent.mkdir(parents=True)
        debug.rename(moved)
    recording = record(program, "deep", 1, env={"WAVETAP_DEBUG_PATH": str(tmp_path)})
    program.unlink()
    hot = recording.report["samples"]["by_name"][0]
    assert hot["self_ns"] > 2e8 and recording.report["samples"]["truncated"] == 0
    assert (
        hot["name"].startswith("program+0x")
        if place == "nowhere"
        else (hot["name"], hot["file"]) == ("burn", str(SOURCE))
    )


def test_rust_names(record, tmp_path):
    (source := tmp_path / "app.rs").write_text("""mod work { #[inline(never)] pub fn spin() {
        for turn in 0..300_000_000u64 { std::hint::black_box(turn); } } }
        fn main() { work::spin(); std::hint::black_box(0); }""")
    for mangling in [[], ["-Csymbol-mangling-version=v0"]]:
        assert execute("rustc", "-O", *mangling, source, "-o", tmp_path / "app").returncode == 0
        assert under(folded(record(tmp_path / "app", verb="sample")), "app::main", "app::work::spin") > 20


@pytest.mark.parametrize("on_timer", [False, True])
def test_stress_at_ten_kilohertz(record, sampled, libraries, on_timer):
    folder, prefix = record.folder(), [sampled, "denies_perf"] * on_timer
    result = execute(
        *prefix, EXECUTABLE, "sample", "-o", folder, *FAST, "--", sampled, "stress", libraries[0], 4
    )
    assert (result.returncode, result.stdout) == (0, "survived\n"), result.stderr
    recording = Recording(folder)
    samples = recording.report["samples"]
    assert samples["count"] > 300 and samples["truncated"] < samples["count"] / 10 and recording.lost == 0


def test_the_programs_signals_and_blocking_calls_are_undisturbed(record, sampled):
    recording = record(sampled, "undisturbed", flags=FAST)
    assert recording.stdout == execute(sampled, "undisturbed").stdout == "1 0 1 1\n"
    assert under(folded(recording), "half") > 500


def test_a_program_that_wants_the_signal_gets_it(record, sampled):
    recording = record(sampled, "claims", verb="sample")
    assert recording.stdout == "1\n" and "handles or blocks SIGURG itself" in recording.said
    assert "half" in shares(recording) and "third" not in shares(recording)


def test_a_thread_that_blocks_the_signal_unseen_is_named(record, sampled):
    assert 'named "sampled" blocks SIGURG' in " ".join(notes(record(sampled, "blocks_unseen")))


def test_forked_children_and_their_threads(record, sampled):
    stacks = folded(record(sampled, "forks", verb="sample"))
    assert [under(stacks, "half"), under(stacks, "main", "third")] == approx([200, 150], rel=0.2)


def test_samples_outlive_a_killed_program(record, sampled):
    assert under(folded(record(sampled, "killed", verb="sample", status=None)), "half") == approx(
        300, rel=0.2
    )


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_sanitized_programs(record, build_sampled, sanitizer):
    program = build_sampled(f"-fsanitize={sanitizer}")
    bare = execute(program, "forks")
    recording = record(program, "forks", verb="sample", status=bare.returncode)
    assert "Sanitizer" in bare.stderr or "Sanitizer" not in recording.stderr


def test_windows_narrow_the_samples(record, sampled):
    recording = record(sampled, "shares", flags=["--delay", 0.5, "--duration", 1, "--frequency", 1000])
    whole = recording.report["samples"]["count"]
    assert 300 < whole < 1050
    parts = [analyze(recording.folder, side, "50%")["samples"]["count"] for side in ["--start", "--end"]]
    assert sum(parts) == approx(whole, abs=1) and min(parts) > whole / 4


def test_the_database_gives_the_same_report(record, sampled, tmp_path):
    recording = record(sampled, "locks", verb="sample")
    database = shutil.copy(recording.file("*.db"), tmp_path)
    again = analyze(database)
    for rows in [
        lambda report: report["samples"]["by_name"],
        lambda report: report["waits"]["tree"],
        itemgetter("threads"),
        itemgetter("telemetry"),
    ]:
        assert sorted(map(str, rows(again))) == sorted(map(str, rows(recording.report)))
    [(waited,)] = query(
        "select sum(duration) from cpu_samples where state not in ('user', 'kernel')", database
    )
    assert waited == again["waits"]["total_ns"] and again["markers"]["count"] == 0
    callers = """with recursive stack as (select * from cpu_frames
        where id in (select frame from cpu_samples where state = 'lock')
        union select f.* from cpu_frames f join stack on f.id = stack.caller) select function from stack"""
    assert ("on_lock",) in query(callers, database)
    assert "Waits" in succeed("analyze", "--cpu", database)


def test_threads_shorter_than_a_period_get_their_share(record, sampled):
    stacks = folded(record(sampled, "brief_threads"))
    assert under(stacks, "main", "brief") / under(stacks, "brief") == approx(0.5, abs=0.1)


def test_kernel_time_after_the_last_sample_counts_and_blames_nobody(record, sampled):
    recording = record(sampled, "ends_in_kernel")
    assert recording.report["samples"]["total_ns"] / 1e9 == approx(float(recording.stdout), rel=0.1)
    assert recording.by_name("samples")["half"]["total_ns"] / 1e9 == approx(0.3, abs=0.05)


def test_a_program_that_confines_itself_is_left_alone(record, sampled):
    assert "filter its own system calls" in record(sampled, "confines_itself", verb="sample").said


def test_the_signal_stack_is_hidden_and_stays(record, sampled):
    recording = record(sampled, "own_signal_stack", verb="sample")
    assert recording.stdout == "1 0\n" and recording.report["samples"]["count"] > 20


def test_sampling_leaves_a_limited_address_space_to_the_program(record, sampled):
    assert "ulimit -v" in record("prlimit", "--as=1200000000", sampled, "many_threads").said
