"""Generated inputs, made once and kept."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .comparison import BenchError, Context


def generated_events(context: Context, **options: object) -> Path:
    """The file that `dayroll generate` writes with these options, in the page cache."""
    label = "_".join(f"{name}-{value}" for name, value in options.items())
    path = context.inputs / f"{label}.jsonl"
    if not path.exists():
        print(f"generating {path}", file=sys.stderr)
        flags = [f"--{name}={value}" for name, value in options.items()]
        context.inputs.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=context.inputs) as scratch:
            partial = Path(scratch) / path.name
            command = [str(context.dayroll), "generate", *flags, f"--out={partial}"]
            if subprocess.call(command, stdout=sys.stderr) != 0:
                raise BenchError("dayroll generate failed")
            partial.rename(path)
    # Otherwise the first engine alone would wait for the disk.
    with path.open("rb") as file:
        while file.read(2**20):
            pass
    return path
