"""Set Pointmend up in .venv, from nothing but Python, then run, test or bundle it.

python3 packaging/bootstrap.py run [ARGUMENTS]    the window, or any pointmend command
python3 packaging/bootstrap.py test [ARGUMENTS]   ruff, mypy, the import rules and pytest, which gets the arguments
python3 packaging/bootstrap.py bundle             the desktop bundle, into dist/
"""

import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "packaging" / "pins.txt"
PYTHON = (ROOT / ".python-version").read_text().strip()
BIN_NAME = "Scripts" if os.name == "nt" else "bin"
CUDA_TAG = "cu132"  # the CUDA version of the pinned torch's Linux build

# Debian package names.
WINDOW_PACKAGES = """libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libdbus-1-3 libfontconfig1 libx11-xcb1
libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-randr0 libxcb-xfixes0
libxcb-sync1 libxcb-glx0 fonts-dejavu-core""".split()  # noqa: SIM905
TEST_PACKAGES = ["xvfb", "xauth"]


def run_command(*command, **options):
    """Run `command`, and return whether it exited with status 0."""
    return subprocess.run([str(argument) for argument in command], check=False, **options).returncode == 0


def read_output(*command):
    """Return the stripped standard output of `command`, or an empty string if its program does not exist."""
    arguments = [str(argument) for argument in command]
    if not shutil.which(arguments[0]):
        return ""
    return subprocess.run(arguments, check=False, capture_output=True, text=True).stdout.strip()


def run_to_completion(*commands, cwd=None):
    """Run `commands` in parallel and return their exit statuses, letting them handle Ctrl+C and SIGTERM."""
    processes = [subprocess.Popen(command, cwd=cwd) for command in commands]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal also sends it to `processes`
    signal.signal(signal.SIGTERM, lambda *_: [process.terminate() for process in processes])
    return [process.wait() for process in processes]


def replace_process(*command):
    """Become `command`, so that it receives every signal. Windows has no exec, so there, wait for it."""
    if os.name != "nt":
        os.execv(command[0], command)
    sys.exit(run_to_completion(command)[0])


def find_missing_packages(required):
    listing = ["dpkg-query", "--show", "--showformat=${db:Status-Abbrev}${Package} ${Provides}\n"]
    lines = subprocess.run(listing, check=True, capture_output=True, text=True).stdout.splitlines()
    installed = {token.strip(",") for line in lines if line.startswith("ii") for token in line[2:].split()}
    return [package for package in required if package not in installed]


def ensure_system_packages(required):
    """Install the missing `required` packages if no password is needed; else print the command and return False."""
    if sys.platform != "linux" or not shutil.which("apt-get") or not (missing := find_missing_packages(required)):
        return True
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if not sudo or (shutil.which("sudo") and run_command(*sudo, "true", capture_output=True)):
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run_command(*apt, "update")
        if run_command(*apt, "install", "-y", *missing):
            return True
    print(f"The window needs some system packages. Run:\n\n    sudo apt-get install {' '.join(missing)}\n", flush=True)
    return False


def check_platform():
    """Return the platform requirement that this machine does not meet, or an empty string."""

    def is_older(version, minimum):
        return bool(version) and tuple(map(int, version.split(".")[:2])) < minimum

    if sys.platform == "darwin" and (platform.machine() != "arm64" or is_older(platform.mac_ver()[0], (14,))):
        return "need macOS 14 or newer, and a Python for Apple silicon"
    if sys.platform == "win32" and sysconfig.get_platform() != "win-amd64":
        return "need a Python for 64-bit x86"
    minor = 39 if platform.machine() == "aarch64" else 34
    return f"need glibc 2.{minor} or newer" if is_older(platform.libc_ver()[1], (2, minor)) else ""


def get_torch_version(python):
    """Return the version of the torch that `python` has, or an empty string."""
    return read_output(python, "-c", "from importlib.metadata import version; print(version('torch'))")


def has_required_version(*python):
    return read_output(*python, "-c", "import sys; print(*sys.version_info[:2], sep='.')") == PYTHON


def find_environment():
    """Return the environment's directory: .venv, unless that holds anything but an environment of Python `PYTHON`."""
    for directory in (ROOT / ".venv", ROOT / f".venv-{PYTHON}"):
        if has_required_version(directory / BIN_NAME / "python") or not any(directory.glob("*")):
            return directory
    sys.exit(f"{directory} is not a working environment of Python {PYTHON}. Remove it, and start this script again.")


def create_environment(directory):
    """Create an environment of Python `PYTHON`, which all dependencies have wheels for. Return whether it succeeded."""
    for python in ([sys.executable], [f"python{PYTHON}"], ["py", f"-{PYTHON}"]):
        if has_required_version(*python):
            return run_command(*python, "-m", "venv", directory)
    print(f"Downloading Python {PYTHON} into .python, with uv.", flush=True)
    variables = {"UV_PYTHON_INSTALL_DIR": str(ROOT / ".python"), **os.environ}
    with tempfile.TemporaryDirectory() as tools_directory:
        tools = Path(tools_directory, BIN_NAME)
        return (
            run_command(sys.executable, "-m", "venv", tools_directory)
            and run_command(tools / "python", "-m", "pip", "install", "--quiet", "--constraint", PINS, "uv")
            and run_command(tools / "uv", "venv", "--no-project", "--python", PYTHON, directory, env=variables)
        )


def ensure_pip(directory):
    """Create the environment in `directory` if there is none, and add pip if it has none. Nothing is removed."""
    python = directory / BIN_NAME / "python"
    if not (has_required_version(python) or create_environment(directory)):
        sys.exit(f"{directory.name} could not be made; the reason is above. Install Python {PYTHON}, and try again.")
    if not (read_output(python, "-m", "pip", "--version") or run_command(python, "-m", "ensurepip", "--default-pip")):
        sys.exit(f"pip could not be added to {directory.name}; the reason is above.")


def install_cuda_torch(pip, pins):
    """Install the CUDA build of the torch in `pins`, since PyPI's Windows build has no CUDA."""
    [pin] = [pin for pin in pins if pin.startswith("torch==")]
    command = [*pip, "--no-deps", "--index-url", f"https://download.pytorch.org/whl/{CUDA_TAG}", f"{pin}+{CUDA_TAG}"]
    if not run_command(*command):
        print("torch's CUDA build could not be installed, so the CPU is used. To try again, run:\n")
        print(f"    {subprocess.list2cmdline(command)}\n", flush=True)


def ensure_environment(extras):
    """Create or update the environment with `extras`, unless it matches the pins. Return its programs' directory."""
    directory = find_environment()
    python = directory / BIN_NAME / "python"
    inputs = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT / PYTHON)
    fingerprint, stamp = hashlib.sha256(inputs).hexdigest(), directory / f"installed-{extras}"
    if stamp.exists() and stamp.read_text() == fingerprint:
        return python.parent
    if requirement := check_platform():
        sys.exit(f"The tested versions of Pointmend's libraries {requirement}; see docs/installing.md.")
    print(f"Setting up {directory.name}. The first time takes a few minutes.", flush=True)
    ensure_pip(directory)
    # Few of the dependencies' modules are ever imported, so skip byte-compiling them, which takes a minute.
    pip = [python, "-m", "pip", "install", "--quiet", "--prefer-binary", "--no-compile"]
    # Keep a torch that this script did not install: the user chose it, for example for their GPU.
    record, pins = directory / "pinned-torch", PINS.read_text().splitlines()
    torch_version = get_torch_version(python)
    if is_user_installed := bool(torch_version) and not (record.exists() and record.read_text() == torch_version):
        pins = [f"torch=={torch_version}" if pin.startswith("torch==") else pin for pin in pins]
    elif sys.platform == "win32" and shutil.which("nvidia-smi") and "bundle" not in extras:
        install_cuda_torch(pip, pins)
    (constraints := directory / "constraints.txt").write_text("\n".join(pins))
    is_installed = run_command(*pip, "--constraint", constraints, "--editable", f".[{extras}]", cwd=ROOT)
    if not is_user_installed:
        record.write_text(get_torch_version(python))
    if not is_installed:
        sys.exit("Pointmend's dependencies could not be installed; pip's reason is above.")
    stamp.write_text(fingerprint)
    return python.parent


def run_app(arguments):
    ensure_system_packages(WINDOW_PACKAGES)
    replace_process(ensure_environment("e57") / "pointmend", *arguments)


def run_checks(arguments):
    if not ensure_system_packages(WINDOW_PACKAGES + TEST_PACKAGES):
        return 1
    bin_directory = ensure_environment("e57,dev")
    pytest = ["pytest", "--numprocesses=2", "--dist=loadfile", *arguments]
    checks = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"], pytest]
    statuses = run_to_completion(*([bin_directory / check[0], *check[1:]] for check in checks), cwd=ROOT)
    failed = [" ".join(check) for check, status in zip(checks, statuses, strict=True) if status]
    if failed:
        print(f"Failed: {'; '.join(failed)}")
    return int(bool(failed))


def build_bundle(arguments):
    ensure_system_packages(WINDOW_PACKAGES)
    replace_process(ensure_environment("e57,bundle") / "python", ROOT / "packaging" / "bundle" / "build.py")


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile torch again
    commands = {"run": run_app, "test": run_checks, "bundle": build_bundle}
    if not commands.keys() & sys.argv[1:2]:
        sys.exit(__doc__)
    try:
        sys.exit(commands[sys.argv[1]](sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
