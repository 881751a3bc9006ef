"""These tests need ROCm 7 with rocprofiler-sdk, and an AMD GPU or its emulator."""

import json
import os
from pathlib import Path

import pytest
from support.wavetap import execute, wavetap


@pytest.fixture(scope="session", autouse=True)
def root():
    if not os.environ.get("WAVETAP_REQUIRE_ROCM"):
        pytest.skip("needs ROCm and an AMD GPU or its emulator")
    return Path(os.environ.get("ROCM_PATH", "/opt/rocm"))


@pytest.fixture(scope="session")
def cases(tmp_path_factory, root):
    output, source = (
        tmp_path_factory.mktemp("hip") / "cases",
        Path(__file__).parent / "programs" / "cases.hip",
    )
    target = f"--offload-arch={os.environ.get('WAVETAP_HIP_ARCH', 'native')}"
    roctx = [f"-I{root}/include", f"-L{root}/lib", "-lrocprofiler-sdk-roctx"]
    result = execute("hipcc", "-O2", target, source, *roctx, "-o", output)
    assert result.returncode == 0, result.stderr
    return output


@pytest.fixture(scope="session")
def checks():
    return {check["name"]: check for check in json.loads(wavetap("check", "--json").stdout)["checks"]}


@pytest.fixture(scope="session")
def hip_reports(checks):
    if not checks["hip-calls"]["ok"]:
        pytest.skip("needs a HIP that is built with rocprofiler-register")
