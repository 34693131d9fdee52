import pytest

from groundboard.model.errors import SettingsError
from groundboard.model.metrics import METRICS
from groundboard.scorers.installed_sdk import compute_rubric_hash, get_sdk_version, read_rubric_text
from tests.support.judging import JUDGED_METRICS

_SHARED_HASHES = "db93eacd65ad a3ab33889ab5 00dbe1f660c5 9fdbf45bd798 7a896e7404b2 fd85683b81ad"
RUBRIC_HASHES = {
    "1.14.0": f"b15a9185c095 {_SHARED_HASHES}",
    "1.16.5": f"3f0daa653b46 {_SHARED_HASHES}",
    "1.18.12": "5f46d89dffa9 8e4fa5fcbe40 39b94e9128c9 f023f515e864 0333e9e232ac 25ce712a926b 555bcd08ab67",
}


@pytest.fixture
def install_fake_sdk(tmp_path, monkeypatch):
    """`install_fake_sdk(version)` prepends SDK metadata for `version`, without rubrics, to `sys.path`."""

    def clear_caches():
        get_sdk_version.cache_clear()
        read_rubric_text.cache_clear()

    def install_version(version):
        directory = tmp_path / f"azure_ai_evaluation-{version}.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Name: azure-ai-evaluation\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)
        clear_caches()

    yield install_version
    clear_caches()


@pytest.mark.sdk
def test_version_and_rubrics_match_the_imported_sdk():
    from azure.ai.evaluation._version import VERSION

    assert get_sdk_version() == VERSION
    if VERSION not in RUBRIC_HASHES:
        pytest.skip(f"no hashes are recorded for {VERSION}")
    assert [compute_rubric_hash(METRICS[name]) for name in JUDGED_METRICS] == RUBRIC_HASHES[VERSION].split()


@pytest.mark.parametrize("version", ["1.13.7", "1.9.0", "1.0.0b5"])
def test_old_sdk_is_rejected(install_fake_sdk, version):
    install_fake_sdk(version)
    with pytest.raises(SettingsError, match=f"{version} is too old.*pip install"):
        get_sdk_version()


def test_moved_rubric_is_reported(install_fake_sdk):
    install_fake_sdk("2.0.0")
    with pytest.raises(SettingsError, match=r"2\.0\.0 has moved or changed the rubric for fluency"):
        compute_rubric_hash(METRICS["fluency"])
