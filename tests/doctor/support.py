"""Stand-ins for a machine with cards."""

import os

from tests.support import ROOT

V100 = "Tesla V100-SXM2-16GB, 16384 MiB, 535.104.05, 7.0"


def with_nvidia_smi(folder, script=f"echo '{V100}'"):
    """Variables under which nvidia-smi runs `script`, and no framework finds a real card."""
    (path := folder / "bin" / "nvidia-smi").parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {
        "PATH": f"{path.parent}{os.pathsep}{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "99",
        "JAX_PLATFORMS": "",
    }


def with_site_code(folder, code):
    """Variables under which every Python process starts by running `code`."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{folder / 'site'}{os.pathsep}{ROOT}"}
