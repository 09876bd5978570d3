"""Gathers, in one folder, all that `run.py` there needs to test a GPU on a machine with no network.

That machine brings Python with pip, JAX with its NumPy, SciPy and ml_dtypes, the driver, and cuBLAS.
"""

import argparse
import io
import lzma
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LIMIT_BYTES = 64 << 20
LARGE_BYTES = 4 << 20
COPIED = ("benchmarks", "docs", "examples", "tests", "pyproject.toml")
THE_MACHINES_OWN = ("numpy", "scipy", "ml_dtypes")
FOR_TESTS = ("filecheck", "hypothesis", "mpmath", "pytest", "pytest-xdist")
FOR_CUDA = ("cuda-bindings>=12.8,<13", "cuda-pathfinder>=1.3")  # drivers for CUDA 13 take these too
# The Vulkan loader, and the GL libraries that NVIDIA's Vulkan driver opens.
LOADERS = ("libvulkan1", "libegl1", "libglvnd0", "libopengl0", "libgl1", "libglx0", "libgles2")


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def gather_wheels(folder, python, requirements):
    """They are kept for as long as the same is asked for, so that a bundle of changed source is quick to make."""
    asked, stamp = "\n".join([python, *requirements]), folder / "requirements.txt"
    if stamp.exists() and stamp.read_text() == asked:
        return
    shutil.rmtree(folder, ignore_errors=True)
    platforms = [f"--platform=manylinux_2_{n}_x86_64" for n in range(17, 29)] + ["--platform=manylinux2014_x86_64"]
    choice = "--only-binary=:all:", f"--python-version={python}", *platforms
    run(sys.executable, "-m", "pip", "download", "-q", *choice, "-d", folder, *requirements)
    for wheel in folder.glob("*.whl"):
        if wheel.stat().st_size > LARGE_BYTES:
            shrink(wheel)
    stamp.write_text(asked)


def shrink(wheel):
    """llvmlite's alone is 57 MiB. With its files stored plain, and xz around the whole, it is a quarter less."""
    plain = io.BytesIO()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(plain, "w") as target:
        for member in source.infolist():
            target.writestr(member, source.read(member), zipfile.ZIP_STORED)
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 4, "dict_size": 1 << 26}]
    Path(f"{wheel}.xz").write_bytes(lzma.compress(plain.getbuffer(), filters=filters))
    wheel.unlink()


def gather_loaders(folder):
    if folder.exists():
        return
    if not shutil.which("apt-get"):
        print("With no apt-get here, the machine must have a Vulkan loader of its own.")
        return
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "partial").mkdir()
        work.chmod(0o755)  # apt downloads as a user of its own
        settings = (
            "APT::Architecture=amd64",
            "APT::Architectures=amd64",
            f"Dir::State::Lists={work}",
            f"Dir::Cache={work}",
        )
        for action in (["update"], ["download", *LOADERS]):
            run("apt-get", "-qq", *(f"-o{setting}" for setting in settings), *action, cwd=work)
        for package in work.glob("*.deb"):
            run("dpkg-deb", "-x", package, work / "unpacked")
        folder.mkdir()
        for library in (work / "unpacked").rglob("lib*.so.?"):  # as files, since links may not travel
            shutil.copy(library, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version that the machine has")
    python, bundle = parser.parse_args().python, ROOT / "gpu-bundle"
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bundle.mkdir(exist_ok=True)
    ours = [requirement for requirement in needed if not requirement.startswith(THE_MACHINES_OWN)]
    gather_wheels(bundle / "wheels", python, [*ours, *FOR_TESTS, *FOR_CUDA])
    gather_loaders(bundle / "loaders")
    shutil.rmtree(project := bundle / "project", ignore_errors=True)
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", project, ROOT)
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, project)
    shutil.copy(ROOT / "scripts" / "run_gpu_bundle.py", bundle / "run.py")
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    print(f"{bundle.name} is {size / 2**20:.1f} MiB. On the machine with the GPU: python3 {bundle.name}/run.py")
    if size > LIMIT_BYTES:
        sys.exit(f"error: that is more than {LIMIT_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()
