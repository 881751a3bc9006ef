"""OpenMP and Kokkos, with no GPU."""

import pytest
from support.files import column
from support.wavetap import wavetap


@pytest.fixture(scope="session")
def openmp(build):
    return build("openmp_cases", "-fopenmp", "-Wl,--no-as-needed", "-l:libomp.so.5")


def events(recording):
    return dict(
        recording.sql("select name, count(*) from regions_and_samples where category = 'OMPT' group by 1")
    )


def test_openmp_on_llvms_runtime(record, openmp):
    recording = record(openmp, "regions", flags=["--trace", "openmp"])
    found = events(recording)
    names = ["parallel_begin", "parallel_end", "thread_begin", "mutex_acquired", "mutex_released"]
    assert [found[f"omp_{name}"] for name in names] == [3, 3, 2, 6, 6]
    # One for each thread in each region, and the program's own.
    assert found["omp_implicit_task"] == 7
    assert (recording.stdout, recording.lost) == ("6\n", 0)


def test_openmp_is_left_alone_unless_asked_for(record, openmp):
    assert events(record(openmp, "regions")) == {}


def test_ompt_categories(openmp, tmp_path):
    options = ["--ompt-trace", "thread", "mutex", "-f", "csv", "-o", "out"]
    assert wavetap("rocprofv3", *options, "--", openmp, "regions", cwd=tmp_path).returncode == 0
    assert {name.split("_")[1] for name in column(tmp_path / "out_ompt_trace.csv", "Function")} == {
        "thread",
        "mutex",
    }
    assert (tmp_path / "out_results.db").exists()


def test_gccs_runtime_is_explained(record, build):
    recording = record(build("openmp_cases", "-fopenmp"), "regions", flags=["--trace", "openmp"])
    assert "GCC's libgomp has none" in recording.said


def test_kokkos(record, build):
    recording = record(build("kokkos_cases", "-ldl"), "kernels", flags=["--trace", "kokkos"])
    assert recording.calls() == {"solve": 1, "step": 1, "axpy": 2}
