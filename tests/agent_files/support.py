import subprocess
import sys
import textwrap

from retinue import load


def write(folder, **files):
    """Each keyword is an agent file's front matter, or a Python file's code if it ends in _py."""
    for name, text in files.items():
        text = textwrap.dedent(text).strip("\n")
        if name.endswith("_py"):
            (folder / f"{name[:-3]}.py").write_text(text)
        else:
            (folder / f"{name}.md").write_text(f"---\n{text}\n---\n")


def loaded(folder, **files):
    write(folder, **files)
    return load(folder / f"{next(iter(files))}.md")


def retinue(folder, *words, **options):
    command = [sys.executable, "-m", "retinue", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
