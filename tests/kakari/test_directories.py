import pytest

from kakari.directories import walk_files
from kakari.runtime.errors import KakariError


def test_links_are_followed_and_each_directory_is_listed_once(tmp_path):
    root = tmp_path / "root"
    for name in ("root/z/1", "root/.hidden/2", "root/.3", "root/excluded/4", "outside/5", "6"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (root / "alias").symlink_to(root / "z")
    (root / "linked").symlink_to(tmp_path / "outside")
    (root / "parent").symlink_to(tmp_path)
    (root / "file").symlink_to(tmp_path / "6")
    (tmp_path / "outside" / "cycle").symlink_to(root)
    assert walk_files(root, [root / "excluded"]) == [root / "file", root / "linked/5", root / "z/1"]


def test_walk_files_rejects_dangling_link(tmp_path):
    (tmp_path / "corpus").symlink_to("unmounted")
    with pytest.raises(KakariError, match="corpus: is a symbolic link to unmounted"):
        walk_files(tmp_path)
