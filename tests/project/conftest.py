import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    """Write files into a project folder, and return the folder."""

    def write(files, folder=tmp_path / "fleet"):
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            data = textwrap.dedent(content).encode() if isinstance(content, str) else content
            path.write_bytes(data)
        return folder

    return write
