"""The settings, store and identity that every workflow runs with."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from groundboard.clients.judge_config import JudgeConfig, resolve_judge_config
from groundboard.model.catalog import SuiteEntry
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.options import JudgeChoice
from groundboard.model.settings import get_local_user, load_settings
from groundboard.scorers.factory import ScorerFactory
from groundboard.store.catalog import read_catalog
from groundboard.store.database import Store
from groundboard.store.labels import LabelRepository
from groundboard.store.reader import StoreReader

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential


class Workspace:
    """The settings, store and author. `db`, `suite` and `config` default as they do on the command line."""

    def __init__(
        self,
        db: Path | str | None = None,
        *,
        suite: str | None = None,
        config: Path | str | None = None,
        author: str | None = None,
        # Quoted, so that `inspect.signature` works without the slow import of azure-core.
        credential: "TokenCredential | None" = None,  # noqa: UP037
    ) -> None:
        self.settings = load_settings(config)
        self.store = Store(self.settings.resolve_store_path(db))
        self.reader = StoreReader(self.store, self.settings)
        self.label_repository = LabelRepository(self.store)
        self.suite_name = suite
        self._author = author
        self.credential = credential

    @property
    def author(self) -> str:
        return self._author or get_local_user()

    def copy_for_suite(self, suite: str) -> Self:
        """Return a copy that shares the store and caches, with `suite` selected."""
        workspace = copy(self)
        workspace.suite_name = suite
        return workspace

    def list_suite_names(self) -> list[str]:
        """Return the suites' names, most recently written first."""
        self.reader.refresh()
        return list(self.reader.catalog.suites)

    def load_suite_entry(self) -> SuiteEntry:
        """Return the selected suite's current catalog entry."""
        self.reader.refresh()
        return self.reader.get_suite(self.suite_name)

    def resolve_scorer_factory(self, **judge_options: Unpack[JudgeChoice]) -> ScorerFactory:
        return self.create_scorer_factory(resolve_judge_config(self.settings, judge_options))

    def create_scorer_factory(self, config: JudgeConfig) -> ScorerFactory:
        """Return the scorers for `config`, with this workspace's credential and stored setups."""
        return ScorerFactory(self.settings, replace(config, credential=self.credential), self._read_setups)

    def _read_setups(self) -> Iterable[JudgeSetup]:
        return read_catalog(self.store, self.reader.catalog).setups.values()
