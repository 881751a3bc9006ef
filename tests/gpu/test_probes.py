"""Function probes beside GPU work."""

import sys
from pathlib import Path

import pytest
from support.probes import MODES, compiled, probed, rewritten
from support.wavetap import Recording, execute

PROGRAMS = Path(__file__).parent / "programs"
SERVER = [sys.executable, "-Wignore", PROGRAMS / "torch_serve.py", "eager"]
MATRIX_PRODUCT = ["--functions", "^at::_ops::addmm::call"]


@pytest.fixture(scope="module")
def launchers(tmp_path_factory):
    output = tmp_path_factory.mktemp("cuda") / "launchers"
    return compiled(output, "nvcc", "-O2", "-arch=native", PROGRAMS / "launchers.cu")


def assert_credited(recording):
    functions = recording.by_name("functions")
    found = [(functions[name]["calls"], functions[name]["kernels"]) for name in ["forward", "backward"]]
    assert found == [(10, 30), (10, 50)] and recording.lost == 0


@pytest.mark.parametrize("mode", MODES)
def test_kernels_count_for_their_functions_with_the_static_runtime_probed_too(record, launchers, mode):
    recording = probed(record, mode, launchers)
    assert recording.stdout == "80\n"
    assert_credited(recording)


def test_a_rewritten_program_alone(launchers, tmp_path):
    assert execute(rewritten(launchers, tmp_path / "copy"), cwd=tmp_path).stdout == "80\n"
    assert_credited(Recording(tmp_path / "wavetap-output"))


def test_a_function_of_libtorch_at_start_up_and_live(record, start):
    started = record(*SERVER, flags=MATRIX_PRODUCT, verb="instrument", input="\n")
    target = start(*SERVER)
    for recording in [started, target.attach(*MATRIX_PRODUCT, "-f", "none")]:
        [product] = recording.report["functions"]["by_name"]
        assert product["kernels"] >= product["calls"] - 4 > 0, recording.said
    assert started.stdout.endswith("sound\n") and target.last_words() == "sound"
