"""Observe the dashboard's page paths and query keys, on the released store, without a browser."""

import html
import re
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import streamlit as st
from streamlit.components.v2.component_manager import BidiComponentManager

from tests.golden import inputs
from tests.golden.harness import enter_temporary_directory
from tests.support.tabs import Tab

# By base URL, the query strings to append. Each must have an effect on its page.
PROBES = {
    "./?suite=support": ["baseline=cite", "measure=non_answer", "by=language", "where=language=en"],
    "moved?suite=support&baseline=baseline": ["candidate=sampled"],
    "moved?suite=support&baseline=baseline&candidate=cite": [
        "from=grounded&to=ungrounded",
        "show=all",
        "row=c02",
    ],
    "rows?suite=support&variant=baseline": [
        "variant=cite",
        "suite=imported&variant=old",
        "bucket=non_answer",
        "category=returns",
        "q=model 7",
        "sort=-id",
        "show=labelled:Wrong currency",
        "of=cases",
    ],
    "rows?suite=support&variant=baseline&row=c01": ["explain=c01", "explain=c01&claim=1.1"],
    "rows?suite=support&of=cases": ["cases=flipping", "order=-id"],
    "rows?suite=edge": ["setup=44e41890"],
    "case?suite=support&row=c00": ["answer=sampled", "answer=sampled&sample=2"],
    "triage?suite=support&variant=baseline": ["show=doubtful"],
    "judge?suite=support": ["error=false fail", "at=baseline@c09"],
    "quality?suite=support": ["metric=completeness"],
    "add?suite=support": ["kind=labels"],
    "audit?suite=support&variant=baseline": [],
    "versions?suite=support": [],
    "manage?suite=support": [],
}


def _get_selected_values(tab):
    widgets = [*tab.app.selectbox, *tab.app.text_input, *tab.app.get("button_group")]
    return [widget.value for widget in widgets]


def _get_rendered_state(tab):
    """Return the page's markup without its URLs, which repeat any query key, and its widgets' values."""
    return re.sub(r'href="[^"]*"', "", tab.html), _get_selected_values(tab)


def _get_row_id(tab):
    return tab.row if "data-row=" in tab.html else None


def _collect_link_keys(tab, page):
    """Return `PATH?KEY` for each query key of each link on the current page."""
    urls = [html.unescape(url) for url in re.findall(r'href="([^"]*)"', tab.html)]
    return {
        f"{parts.path or page}?{key}"
        for parts in map(urlsplit, urls)
        if not parts.scheme
        for key, _ in parse_qsl(parts.query)
    }


def _probe_queries(tab):
    probes, link_keys = {}, set()
    for base_url, queries in PROBES.items():
        page = base_url.partition("?")[0]
        seen_states = [_get_rendered_state(tab.open(base_url))]
        probes[base_url] = {"row": _get_row_id(tab)}
        # The deployment that `judges` compared, and that gave a second opinion in a recheck.
        if "small-judge" in tab.text:
            probes[base_url]["names_second_judge"] = True
        link_keys |= _collect_link_keys(tab, page)
        for query in queries:
            state = _get_rendered_state(tab.open(f"{base_url}&{query}"))
            probe = {"has_effect": state not in seen_states, "row": _get_row_id(tab)}
            if parse_qsl(query)[-1][1] in _get_selected_values(tab):
                probe["is_selected"] = True
            probes[f"{base_url}&{query}"] = probe
            seen_states.append(state)
            link_keys |= _collect_link_keys(tab, page)
    return probes, dict.fromkeys(sorted(link_keys), True)


def _can_sign_in(issued_at):
    """Return whether a token of the user who signed out, issued at `issued_at`, reaches the pages."""
    tab = Tab("add", user=inputs.SIGNED_OUT_USER)
    tab.app.user = {"is_logged_in": True, "email": inputs.SIGNED_OUT_USER, "iat": issued_at}
    return len(tab.rerun().app.page_link) > 0


def observe_pages():
    with (
        enter_temporary_directory(extract_archive=True),
        # Each AppTest would search every installed package for components.
        mock.patch.object(BidiComponentManager, "discover_and_register_components"),
        mock.patch.object(st, "get_option", {"server.address": "127.0.0.1"}.get),
        mock.patch.object(st, "navigation", wraps=st.navigation) as navigation,
    ):
        tab = Tab("case?suite=support&row=c00")
        has_case_note = inputs.CASE_NOTE in tab.text
        paths = {f"/{page.url_path}": True for page in navigation.call_args.args[0]}
        # A control: without it, `has_effect` would also hold for a page that renders differently each time.
        state = _get_rendered_state(tab)
        unknown_key_state = _get_rendered_state(tab.open("case?suite=support&row=c00&unknown=1"))
        probes, link_keys = _probe_queries(tab)
        return {
            "paths": paths,
            "unknown key has an effect": unknown_key_state != state,
            "queries": probes,
            "query keys of links": link_keys,
            "case page has the note": has_case_note,
            "token from before the sign-out is accepted": _can_sign_in(issued_at=1),
            "token from after the sign-out is accepted": _can_sign_in(issued_at=2**40),
        }
