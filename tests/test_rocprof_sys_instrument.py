"""`rocprof-sys-instrument`: AMD's selection, reports, modes and stored settings."""

import json
import os
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import PROGRAMS
from support.choices import MPIRUN, build_library, build_program, calls
from support.probes import compiled
from support.wavetap import Recording, execute, wavetap

NAME = "rocprof-sys-instrument"
STEP, SCALE = "solver::step(int)", "int solver::scale<int>(int)"
ALWAYS = {"main", "large"}
LISTS = ["available", "instrumented", "excluded", "overlapping", "coverage"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def instrument(flags, *command, status=0, **options):
    result = wavetap(NAME, *shlex.split(flags), *(["--", *command] if command else []), **options)
    assert result.returncode == status, result.stderr
    return result


def recorded(result):
    [folder] = {journal.parent for journal in Path().glob("rocprof-sys-*-output/*/*.wtap")}
    return Recording(folder, result)


def report(name):
    return json.loads(Path(f"instrumentation/{name}.json").read_text())[name]


def chosen(flags, program, name="instrumented", **options):
    instrument(f"--simulate --print-dir . {flags}", program, **options)
    return {row["function"] for row in report(name)}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ALWAYS),
        ("-I ^tiny$ weak -E large", {"main", "tiny", "weak"}),
        ("-R solver -I tiny", {STEP, SCALE}),
        ("-R solver -E scale", {STEP}),
        ("-R ^_start$|shared_tail|tiny", {"tiny"}),
        ("-R shared_tail --allow-overlapping", {"shared_tail"}),
        ("-R ^_start$ --internal-function-include ^_start$", {"_start"}),
        ("-MI libchoice -E _start _end", {*ALWAYS, "library_sum"}),
        ("-MR=choice_library.c$ -R sum|tiny", {"library_sum"}),
        ("-ME choice_cases -I sum", {"library_sum"}),
        ("--caller-include ^tiny$ scale", {*ALWAYS, "typed", STEP}),
        ("--dynamic-callsites", {*ALWAYS, "through_pointer"}),
        ("--dynamic-callsites -R tiny", {"tiny", "through_pointer"}),
        ("--dynamic-callsites false -m solver::step", {STEP, "large"}),
        ("-i 0 --linkage weak", {"main", "weak", SCALE}),
        ("-r 0 --visibility hidden protected --linkage local", {"main"}),
        ("-i 5000", {"main"}),
        ("-r 100000", {"main"}),
        ("--min-instructions-loop 5", {*ALWAYS, "looping", "library_sum"}),
        ("--min-address-range-loop 5 --exe-only", {*ALWAYS, "looping"}),
        ("--min-instructions-loop 5 --max-library-functions 2", {*ALWAYS, "looping"}),
        ("--max-library-functions 2 -I sum", {*ALWAYS, "library_sum"}),
        ("-I sum --internal-library-append choice", ALWAYS),
        ("--internal-library-append libchoice.so --internal-function-include _sum", {*ALWAYS, "library_sum"}),
        ("-R ^ftok$ --internal-module-include ^libc.so", {"ftok"}),
        ("-M sampling -I tiny", {"main"}),
    ],
)
def test_selection(app, flags, expected):
    assert chosen(flags, app) == expected


def test_limits_from_the_environment_and_on_instructions(app):
    small = chosen("", app, env={"ROCPROFSYS_DEFAULT_MIN_INSTRUCTIONS": "1"})
    assert {"tiny", "local", "hidden", "with_pause"} <= small and "weak" not in small
    assert small - chosen("-i 1 --instruction-exclude ^pause", app) == {"with_pause"}


def test_a_programs_own_copy_of_an_internal_library_and_what_that_links(library, tmp_path):
    inner = ["-Wl,--no-as-needed", library, f"-Wl,-rpath,{library.parent}"]
    app = build_program(tmp_path, build_library(tmp_path, "libz.so.1", *inner))

    def objects(flags):
        chosen(f"-R sum {flags}", app)
        return {Path(row["object"]).name for row in report("instrumented")}

    assert objects("") == {"libz.so.1", "libchoice.so"}
    assert objects("--exclude-internal-lib-paths") == {"libchoice.so"}
    assert objects("--exclude-internal-lib-paths --internal-library-deps") == set()
    assert objects("--exclude-internal-lib-paths --internal-library-remove libz") == objects("")


def test_reports_in_each_format_with_names_that_need_quoting(app, tmp_path):
    odd = Path(shutil.copy(app, tmp_path / "a<&\"'>\x01pp"))
    flags = "--simulate --print-format txt json xml --print-instructions --all-functions --coverage -E step"
    result = instrument(flags, odd)
    [folder] = tmp_path.glob("rocprof-sys-*-output/*/instrumentation")
    assert result.stdout == "" and len(os.listdir(folder)) == 3 * len(LISTS)
    lists = {name: json.loads((folder / f"{name}.json").read_text())[name] for name in LISTS}
    for name, rows in lists.items():
        elements = ElementTree.parse(folder / f"{name}.xml").getroot()
        assert [element.get("function") for element in elements] == [row["function"] for row in rows]
        assert len((folder / f"{name}.txt").read_text().splitlines()) == 1 + len(rows)
    assert len(lists["available"]) == len(lists["coverage"]) + len(lists["excluded"])
    assert all(row["reason"] for row in lists["excluded"])
    assert [row["function"] for row in lists["overlapping"]] == ["shared_tail"]

    [pausing] = [row for row in lists["available"] if row["function"] == "with_pause"]
    assert "pause" in [line["text"] for block in pausing["instructions"] for line in block]
    assert pausing["object"] == str(odd) and pausing["module"] == str(PROGRAMS / "choice_cases.cpp")
    assert ElementTree.parse(folder / "available.xml").find(".//instruction[@text='pause']") is not None
    titles = (
        "StartAddress AddressRange #Instructions Ratio Linkage Visibility Module Function FunctionSignature"
    )
    assert (folder / "instrumented.txt").read_text().split()[:9] == titles.split()


def test_printed_lists(app):
    def printed(shape):
        return instrument(f"--simulate -R typed --print-instrumented {shape}", app).stdout.splitlines()[1:]

    source, signature = PROGRAMS / "choice_cases.cpp", "char const* typed(char const*, size_t)"
    shapes = ["functions", "functions+", "modules", "pair", "pair+"]
    lines = ["typed", signature, source, f"[{source}] --> [typed]", f"[{source}] --> [{signature}]"]
    assert [printed(shape) for shape in shapes] == [[f"  {line}"] for line in lines]


@pytest.mark.parametrize("ending", ["json", "xml"])
def test_a_saved_list_is_loaded_in_place_of_choosing(app, ending):
    instrument(f"--simulate --print-dir . --print-format {ending} -R scale sum", app)
    result = instrument(f"--load-instr instrumentation/instrumented.{ending} -I tiny", app)
    assert calls(recorded(result)) == {SCALE: 3, "library_sum": 3}
    assert "Give a report" in instrument(f"--load-instr {app}", app, status=2).stderr


def test_a_run_writes_rocprof_syss_files(app, tmp_path):
    wavetap("shims", tmp_path / "bin")
    flags = ["-MI", "libchoice", "--dump-info", "--env", "ROCPROFSYS_PROFILE=ON", "WORD=a=b", "-b", 5]
    env = {"ROCPROFSYS_DEFAULT_MIN_INSTRUCTIONS": "1024"}
    recording = recorded(execute(tmp_path / "bin" / NAME, *flags, "-c", f"{app} variable WORD", env=env))
    assert recording.stdout == "a=b\ndone\n" and calls(recording) == {"main": 1, "large": 1, "library_sum": 3}
    assert "library_sum" in recording.file("wall_clock-*.txt").read_text()
    assert recording.file("perfetto-trace-*.proto") and recording.file("instrumentation/available.txt")
    assert "no effect: --batch-size." in recording.said and "not supported" not in recording.said


def test_coverage_alone_and_beside_a_trace(app):
    recording = recorded(instrument("-M coverage --coverage basic_block", app))
    assert "FNDA:2,tiny" in recording.file("*.info").read_text() and not calls(recording)
    assert recording.report["coverage"]["blocks"]["covered"] > 20 and not list(
        recording.folder.glob("*.proto")
    )
    shutil.rmtree(recording.folder)
    recording = recorded(instrument("--coverage function", app))
    assert "FNDA:2,tiny" in recording.file("*.info").read_text() and set(calls(recording)) == ALWAYS


def test_sampling_mode_probes_only_main_and_samples(app):
    instrument("-M sampling --env ROCPROFSYS_SAMPLING_DELAY=0 ROCPROFSYS_SAMPLING_FREQ=5000 -o copy", app)
    recording = recorded(execute("./copy", "often"))
    assert calls(recording) == {"main": 1} and recording.report["samples"]["count"] > 0


def test_default_names_of_copies(app, library):
    for original in [app, library]:
        instrument("-o", original)
        shutil.copy(original, ".")
        instrument("-o", original.name)
    assert {str(file) for file in Path().rglob("*") if file.is_file()} == {
        "app", "app.inst", "libchoice.so", "instrumented/libchoice.so",
    }  # fmt: skip
    shutil.rmtree("instrumented")
    assert "is a library" in instrument("", "./libchoice.so").stderr and Path("instrumented").exists()
    assert instrument("-f", shutil.copy(app, "./app.so")).stdout == "done\n"


def test_a_copy_keeps_its_settings_and_the_environment_wins(app):
    Path("my.cfg").write_text(
        "ROCPROFSYS_TRACE = OFF\nROCPROFSYS_USE_ROCPD = ON\nROCPROFSYS_TIME_OUTPUT = OFF\n"
    )
    instrument("-o copy -C my.cfg --env ROCPROFSYS_OUTPUT_PATH=stored WORD=stored -I tiny", app)
    Path("my.cfg").unlink()
    assert execute("./copy", "variable", "WORD").stdout == "stored\ndone\n"
    assert calls(Recording("stored"))["tiny"] == 2 and not list(Path("stored").glob("*.proto"))

    env = {"ROCPROFSYS_OUTPUT_PATH": "given", "WORD": "given"}
    assert execute("./copy", "variable", "WORD", env=env).stdout == "given\ndone\n"
    result = wavetap("rocprof-sys-run", "-o", "around", "--", "./copy", "variable", "WORD")
    assert result.stdout == "stored\ndone\n" and calls(Recording("around"))["tiny"] == 2
    assert all(Recording(folder).file("rocpd-*.db") for folder in ["stored", "given", "around"])
    off = execute("./copy", env={"ROCPROFSYS_ENABLED": "OFF"})
    assert (off.stdout, off.stderr) == ("done\n", "")


def test_extra_libraries_and_their_functions(library):
    program = compiled(Path("plain").absolute(), "cc", PROGRAMS / "covered.c")
    flags = "--load libchoice --init-functions library_start --fini-functions library_end"
    env, expected = {"LD_LIBRARY_PATH": str(library.parent)}, f"start\n{execute(program).stdout}end\n"
    assert instrument(flags, program, env=env).stdout == expected
    instrument(f"{flags} -o copy", program, env=env)
    assert execute("./copy").stdout == wavetap("run", "--", "./copy").stdout == expected
    assert "cannot find the library libchoice" in instrument(flags, program, status=2).stderr


def test_a_copy_under_mpirun():
    instrument("--mpi -o copy", compiled("./ranks", "mpicc.openmpi", "-O2", PROGRAMS / "mpi_cases.c"))
    recording = recorded(execute(*MPIRUN, "./copy", env={"ROCPROFSYS_TIME_FORMAT": "now"}))
    assert calls(recording) == {"main": 2} and recording.calls("api")["MPI_Barrier"] == 2
    assert recording.file("perfetto-trace-0.proto") and recording.file("perfetto-trace-1.proto")


def test_logging(app):
    result = instrument("-e -I lopoing --log 2 --log-file all.log -o copy", app, status=1)
    assert "Near names: looping" in result.stderr and result.stderr.count("wavetap: log: ") == 2
    assert os.listdir() == ["all.log"] and "tiny has an address range" in Path("all.log").read_text()
    said = instrument("-MI nowhere --caller-include nobody -o copy", app).stderr
    assert "No module matches 'nowhere'" in said and "calls one that matches 'nobody'" in said
    assert "tiny has" not in instrument("-v -o copy", app).stderr
    assert "tiny has" in instrument("--debug -o copy", app).stderr
    assert instrument("-v -1 -o copy", app).stderr == ""
