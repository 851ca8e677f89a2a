import pytest
from standins import LOADS, SYSTEM_LIBRARIES, library, neo, own_system

from harness import Device, build, write


@pytest.fixture(autouse=True)
def has_fuse(needs_fuse):
    """Every scenario here needs it."""


@pytest.fixture
def loads(tmp_path):
    return build.compile_c(LOADS, tmp_path / "loads")


@pytest.fixture(scope="module")
def intel_runner(start_module_agent, lab):
    """A runner with Intel's driver 1.6.100 in its system folders. It needs root."""
    system = neo(lab.new_folder("system-"), "1.6.100", SYSTEM_LIBRARIES)
    library(system / SYSTEM_LIBRARIES, "libiga64.so.2", tag="the runner's")
    library(system / SYSTEM_LIBRARIES, "libdrm.so.2", "2.99", "the runner's")
    opencl = library(system / SYSTEM_LIBRARIES / "intel-opencl", "libigdrcl.so", tag="the runner's")
    write(system / "etc/OpenCL/vendors/intel.icd", f"/{opencl.relative_to(system)}\n")
    return start_module_agent(prepare=lambda _: own_system(system), allow="no-namespaces",
                              devices=[Device("gpu0", shares=2, features="gpu-intel")])
