from concurrent.futures import ThreadPoolExecutor

from trinity_ops.base.files import set_aside


def test_files_that_are_set_aside_at_once_are_all_kept(tmp_path):
    def write_and_set_aside(number):
        (path := tmp_path / f"{number}.jsonl").touch()
        set_aside([path], tmp_path / "earlier")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write_and_set_aside, range(200)))
    assert len(list(tmp_path.glob("earlier/*/*.jsonl"))) == 200
