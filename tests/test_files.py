import os
from pathlib import Path

from ida.files import until_changed


def test_a_file_is_read_again_only_once_it_has_changed(tmp_path):
    file, copy, reads = tmp_path / "file", tmp_path / "copy", []
    read = until_changed(lambda path: reads.append(path) or Path(path).read_text(), files=1)
    file.write_text("one")
    assert (read(file), read(file), len(reads)) == ("one", "one", 1)

    # As `rsync --times` replaces a file: the same size and modification time.
    copy.write_text("two")
    os.utime(copy, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
    copy.replace(file)
    assert read(file) == "two"
