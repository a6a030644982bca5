import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dm_operator.problem import Problem
from dm_operator.sandbox import programs


def test_concurrent_installs_build_once(tmp_path):
    built, together = [], threading.Barrier(4)

    def build(directory, lock):
        directory.mkdir()
        built.append(directory)

    def install(_):
        together.wait()
        return programs.build_once(tmp_path / "prefix", build)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(install, range(4))) == {tmp_path / "prefix"}
    assert len(built) == 1


def test_an_interrupted_install_starts_afresh(tmp_path):
    def interrupted(directory, lock):
        (directory / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        programs.build_once(tmp_path / "prefix", interrupted)
    prefix = programs.build_once(
        tmp_path / "prefix", lambda directory, lock: (directory / "whole").mkdir(parents=True)
    )
    assert [path.name for path in prefix.iterdir()] == ["whole"]


def test_only_a_missing_bundle_needs_the_installer(tmp_path, monkeypatch):
    programs.ETCD.install()
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert programs.ETCD.program("etcd").is_file()
    monkeypatch.setenv(programs.CACHE_VARIABLE, str(tmp_path))
    with pytest.raises(Problem, match=r"dm-operator\[sandbox\]"):
        programs.ETCD.install()


def test_an_unusable_cache_names_the_variable_that_moves_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(programs.CACHE_VARIABLE, str(tmp_path / "file"))
    with pytest.raises(Problem, match="Set DM_OPERATOR_CACHE"):
        programs.ETCD.install()
