"""Sign-outs from the dashboard. They merge and sync, so they apply to each of a team's servers."""

from groundboard.model.clock import get_utc_now
from groundboard.model.hashing import generate_random_id, hash_values
from groundboard.store.database import Store
from groundboard.store.queries import insert_rows


def add_sign_out(store: Store, user: str, until: float) -> None:
    """Revoke the tokens issued to `user` up to the Unix time `until`."""
    row = {
        "id": generate_random_id(),
        "created_at": get_utc_now(),
        "user_hash": _hash_user(user),
        "until": until,
    }
    with store.write_transaction() as connection:
        insert_rows(connection, "sign_outs", [row])


def read_sign_out_time(store: Store, user: str) -> float | None:
    """Return the Unix time up to which the tokens of `user` are revoked, or None if none is."""
    return store.read_cached(_read_sign_out_times).get(_hash_user(user))


def _read_sign_out_times(store: Store) -> dict[int, float]:
    query = "SELECT user_hash, max(until) FROM sign_outs GROUP BY user_hash"
    return dict(store.connection.execute(query).fetchall())


def _hash_user(user: str) -> int:
    return hash_values(user.lower())
