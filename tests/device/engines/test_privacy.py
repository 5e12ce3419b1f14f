import os
import subprocess
import sys

from support import need

OFFLINE = ["unshare", "--map-root-user", "--net"]


def test_onnx_runtime_sends_no_telemetry(tmp_path):
    """With telemetry on, it makes a device id and a queue of events in the user's cache folder."""
    need(not subprocess.run([*OFFLINE, "true"]).returncode, "a process cannot be cut off from the network here")
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI")
    }
    program = """import edgecil, numpy, os
edgecil.load(engine="onnx").classify(numpy.ones(16_000))
print(os.environ["ORT_DISABLE_TELEMETRY"])"""
    printed = subprocess.check_output([*OFFLINE, sys.executable, "-c", program], env=environment, text=True)
    assert printed == "1\n" and not list(tmp_path.rglob("*"))
