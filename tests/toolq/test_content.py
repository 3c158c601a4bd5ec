import pytest

from toolq import Document, Image, InvalidInput


def test_a_files_name_gives_its_type(tmp_path):
    (tmp_path / "SCAN.JPG").write_bytes(b"picture")
    (tmp_path / "rows.csv").write_text("a,b")

    assert Image.from_path(tmp_path / "SCAN.JPG") == Image(b"picture", "image/jpeg")
    assert Document.from_path(tmp_path / "rows.csv") == Document(b"a,b", "text/plain", "rows.csv")


@pytest.mark.parametrize(
    ("kind", "name", "data", "cause"),
    [
        (Image, "scan.tiff", b"II", "image/tiff"),
        (Document, "notes.txt", "café".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_file_that_models_cannot_read_is_refused_by_cause(tmp_path, kind, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidInput, match=cause):
        kind.from_path(tmp_path / name)
