import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.failures.reader import read_failure
from lab.failures.sanitizer import read_sanitizer_log

FOLDER = Path(__file__).with_name("sanitizer_logs")
LOGS = sorted(FOLDER.glob("*.log"))


def log_of(*lines):
    return "".join(f"========= {line}\n" for line in ("COMPUTE-SANITIZER", *lines))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.stem)
def test_a_log_reads_as_its_answer_says(log, ending):
    read = read_sanitizer_log(log.read_text().replace(" \n", "\n").replace("\n", ending))
    found = {"kind": read.finding and read.finding.kind, "kernel": read.finding and read.finding.kernel}
    assert {"outcome": read.outcome, "errors": read.errors, **found} == json.loads(log.with_suffix(".json").read_text())


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (
            "05",
            "scale_rows_kernel: invalid global read of 4 bytes, "
            "1 byte after the nearest allocation, of 4,000 bytes (repro.py:14)",
        ),
        (
            "06",
            "demo::pack_tiles_kernel: misaligned global write of 16 bytes, "
            "inside the nearest allocation, of 16,384 bytes (pack.cu:58)",
        ),
        ("07", "fold_bins_kernel: a race between a write and a read in shared memory (bins.cu:21)"),
    ],
)
def test_a_finding_gives_the_kernel_the_access_its_size_and_its_distance(log, message):
    (file,) = FOLDER.glob(f"{log}-*.log")
    assert read_failure(file.read_text()).message == message


@pytest.mark.parametrize(("address", "outcome"), [(0x1FF0, "unchecked"), (0x1FF4, "errors")])
def test_an_access_that_starts_inside_an_allocation_counts_only_if_it_ends_outside(address, outcome):
    log = log_of(
        "Invalid __global__ read of size 16 bytes",
        f"    Address {address:#x} is out of bounds",
        "    and is inside the nearest allocation at 0x1000 of size 4,096 bytes",
    )
    assert read_sanitizer_log(log).outcome == outcome


AT = "    at mix_kernel(int *)+0x40 in mix.cu:7"


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        (["Tensor Memory column 64 being accessed by instruction tcgen05.st is not allocated.", AT], "illegal-address"),
        (["Tensor Memory is not deallocated before CTA exit (tensor memory leak).", AT], "illegal-instruction"),
        (["Invalid __global__ system-scoped atomic of size 4 bytes", AT], "illegal-address"),
        (["Warp illegal address", AT], "illegal-address"),
        (["Stack overflow", AT], "launch-failure"),
        (["Trace/breakpoint trap", AT], "launch-failure"),
        (["Potential invalid __shared__ write of size 8 bytes", AT], "race"),
        (["WARNING: Race reported between Read access at mix_kernel(int *)+0x40 in mix.cu:7"], "race"),
        (["Deadlock detected in Barrier called by threads starting at (0,0,0) in block (2,0,0)," + AT[3:]], "hang"),
    ],
)
def test_each_headline_of_a_fault_is_a_finding_with_its_place(lines, kind):
    finding = read_sanitizer_log(log_of(*lines)).finding
    assert (finding.kind, finding.kernel, finding.kernel_line) == (kind, "mix_kernel", "mix.cu:7")


def test_the_kernel_is_the_last_device_frame_and_the_site_comes_from_python_frames():
    finding = read_sanitizer_log(
        log_of(
            "Invalid __shared__ write of size 2 bytes",
            "    at void ns::store<half>(half *)+0x10 in /src/store.h:9",
            "    Address 0x10 is out of bounds",
            "        Device Frame: void ns::outer_kernel<ns::Traits<(int)64>>(ns::Params)+0x80 in /src/outer.cu:30",
            "        Host Frame: forward in /venv/lib/python3.12/site-packages/mine/ops.py:7",
            "        Host Frame: <module> in /opt/lab/guest/boot/_lab_run.py:8",
        )
    ).finding
    assert (finding.kernel, finding.site, len(finding.frames)) == ("ns::outer_kernel", "mine", 1)
    assert finding.message.endswith("(store.h:9)")


@pytest.mark.parametrize(
    "lines",
    [
        [],
        ["ERROR SUMMARY: 3 errors"],
        ["ERROR SUMMARY: 0 errors were not printed. Use --print-limit"],
        ["A headline of some later release", "ERROR SUMMARY: 0 errors"],
        ["    Results might be incorrect", "ERROR SUMMARY: 0 errors"],
        ["RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"],
        ["ERROR SUMMARY: 1 error", "COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors"],
    ],
)
def test_anything_short_of_a_zero_summary_alone_is_unchecked(lines):
    assert read_sanitizer_log(log_of(*lines)).outcome == "unchecked"


@given(st.lists(st.sampled_from([line for log in LOGS for line in log.read_text().splitlines()]), max_size=6))
def test_no_jumble_of_lines_is_clean_unless_they_all_are(lines):
    if read_sanitizer_log("\n".join(lines)).outcome == "clean":
        said = {line[10:] for line in lines} - {"", "COMPUTE-SANITIZER"}
        assert {line for line in said if "not printed" not in line} == {"ERROR SUMMARY: 0 errors"}


@given(st.sampled_from(LOGS), st.integers(0, 2000))
def test_a_log_that_was_cut_short_is_clean_only_if_it_was(log, length):
    outcome = read_sanitizer_log(log.read_text()[:length]).outcome
    assert outcome != "clean" or log.stem == "04-clean"
