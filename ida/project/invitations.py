"""The secret of each person's link to the app. They stay with this copy, and out of git."""

import json
import secrets
from pathlib import Path

from ida.errors import DataError, SettingsError, unknown_name
from ida.files import atomic
from ida.project.output_folder import locked
from ida.project.people import checked_labeller, current_user, labeller_key

INVITATIONS = ".ida-invitations.json"
INVITATIONS_FORMAT = 1
OWNER = ""
"""In the place of a name: whoever runs the app."""


class Invitations:
    """Read anew each time, so that a link which another process revokes ends at once."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / INVITATIONS

    def secrets(self) -> dict[str, str]:
        """By name."""
        try:
            return dict(json.loads(self._file.read_bytes())["secrets"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"'{self._file}' is damaged. Delete it, and invite again.") from error

    def guests(self) -> dict[str, str]:
        return {name: secret for name, secret in self.secrets().items() if name != OWNER}

    def holder(self, secret: str) -> str | None:
        given = secret.encode(errors="replace")
        owners = (
            n
            for n, known in self.secrets().items()
            if secrets.compare_digest(known.encode(), given)
        )
        return next(owners, None)

    def invite(self, name: str) -> str:
        """Return the guest's secret. One who is invited already keeps theirs."""
        name = checked_labeller(name)
        if labeller_key(name) == labeller_key(current_user(self._file.parent)):
            raise SettingsError(
                f"Your own answers are stored as '{name}'. Give the guest another name."
            )
        return self._secret_of(name)

    def own_secret(self) -> str:
        return self._secret_of(OWNER)

    def revoke(self, name: str) -> None:
        with locked(self._file.parent):
            held = self.secrets()
            if not (known := self._spelling(name)):
                raise SettingsError(unknown_name("guest", name, self.guests()))
            del held[known]
            self._write(held)

    def _spelling(self, name: str) -> str | None:
        return next(
            (guest for guest in self.secrets() if labeller_key(guest) == labeller_key(name)), None
        )

    def _secret_of(self, name: str) -> str:
        with locked(self._file.parent):
            held = self.secrets()
            name = self._spelling(name) or name
            if name not in held:
                held[name] = secrets.token_urlsafe(24)
                self._write(held)
            return held[name]

    def _write(self, held: dict[str, str]) -> None:
        with atomic(self._file) as draft:
            draft.touch(0o600)
            draft.write_text(json.dumps({"format": INVITATIONS_FORMAT, "secrets": held}))
