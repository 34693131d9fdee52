"""A minimal nltk data directory, on which the real SDK and the real nltk run.

Import a fixture into a test module to use it. Its WordNet has one synonym pair: car and auto.
"""

import string
import zipfile

import pytest

_PARTS_OF_SPEECH = ("adj", "adv", "noun", "verb")
ARCHIVES = {
    "corpora/wordnet": {
        **{f"{kind}.{part}": "" for kind in ("index", "data") for part in _PARTS_OF_SPEECH},
        **{f"{part}.exc": "" for part in _PARTS_OF_SPEECH},
        "index.sense": "",
        "lexnames": "00 noun.artifact 1\n",
        "index.noun": "auto n 1 0 1 0 00000000\ncar n 1 0 1 0 00000000\n",
        "data.noun": "00000000 00 n 02 car 0 auto 0 000 | a vehicle\n",
    },
    "misc/perluniprops": {"Number.txt": string.digits, "Punctuation.txt": ".,;:!?", "Symbol.txt": "$€+"},
    "tokenizers/punkt": {"README": ""},
    "tokenizers/punkt_tab": {
        f"english/{name}": ""
        for name in ("collocations.tab", "sent_starters.txt", "abbrev_types.txt", "ortho_context.tab")
    },
}


def write_nltk_data(directory):
    for name, files in ARCHIVES.items():
        path = directory / f"{name}.zip"
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for file, text in files.items():
                archive.writestr(f"{path.stem}/{file}", text)
        path.chmod(0o600)  # nltk refuses data that others can write.


def _set_nltk_path(directory, monkeypatch):
    import nltk

    monkeypatch.setenv("NLTK_DATA", str(directory))
    monkeypatch.setattr(nltk.data, "path", [str(directory)])
    monkeypatch.setattr(nltk, "download", lambda *names: pytest.fail(f"nltk was asked to download {names}"))
    return directory


@pytest.fixture
def nltk_data(tmp_path_factory, monkeypatch):
    """Install the data for this process and its subprocesses."""
    # One directory per session, because nltk caches the files that it has opened.
    directory = tmp_path_factory.getbasetemp() / "nltk_data"
    if not directory.exists():
        directory.mkdir(mode=0o700)
        write_nltk_data(directory)
    return _set_nltk_path(directory, monkeypatch)


@pytest.fixture
def no_nltk_data(tmp_path_factory, monkeypatch):
    """Point nltk at an empty directory, even if this machine has the data."""
    return _set_nltk_path(tmp_path_factory.mktemp("no_nltk_data"), monkeypatch)
