import pytest


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Write text or bytes to a file and give its path."""
    folder = tmp_path_factory.mktemp("files")

    def write(content, name="table.csv"):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
