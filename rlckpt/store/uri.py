"""An object store's address in the forms that Ray takes, which are pyarrow's."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from rlckpt.errors import RlckptError

EXTRAS = {"s3": "s3", "gs": "gs", "gcs": "gs"}
"""By scheme, the extra of rlckpt that reaches it."""

# Secrets often hold a slash, and are often pasted as they are.
_PARTS = re.compile(
    r"(?:(?:(?P<anonymous>anonymous):?|(?P<key>[^/:@?]+):(?P<secret>.+?))@)?"
    r"(?P<bucket>[\w.-]+)(?P<path>/[^?]*)?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_PARAMETERS = {
    "s3": ("endpoint_override", "scheme", "region", "allow_bucket_creation"),
    "gs": ("endpoint_override", "scheme", "project_id", "location", "retry_limit_seconds"),
}


@dataclass(frozen=True)
class Access:
    """How to reach a bucket, where the address says so. The environment supplies the rest."""

    anonymous: bool = False
    credentials: tuple[str, str] | None = field(default=None, repr=False, compare=False)
    parameters: tuple[tuple[str, str], ...] = ()

    @property
    def endpoint(self) -> str | None:
        given = dict(self.parameters)
        host = given.get("endpoint_override")
        return host if not host or "://" in host else f"{given.get('scheme', 'https')}://{host}"

    def address(self, url: str) -> str:
        """What leads to `url` in the same way, but for the credentials."""
        if not (self.anonymous or self.parameters):
            return url
        scheme, _, path = url.partition("://")
        user = "anonymous@" if self.anonymous else ""
        query = "?" + urlencode(self.parameters, safe=":/") if self.parameters else ""
        return f"{scheme}://{user}{quote(path, safe='/=,')}{query}"

    def options(self, scheme: str) -> dict[str, Any]:
        """The same, as s3fs or gcsfs takes it."""
        given = dict(self.parameters)
        options: dict[str, Any] = {"endpoint_url": self.endpoint}
        if scheme == "s3":
            key, secret = self.credentials or (None, None)
            region = {"region_name": given["region"]} if "region" in given else None
            options.update(anon=self.anonymous, key=key, secret=secret, client_kwargs=region)
        else:
            options.update(token=self.anonymous and "anon", project=given.get("project_id"))
        return {name: value for name, value in options.items() if value}


def parse(scheme: str, rest: str) -> tuple[str, Access]:
    """The plain URL, and the way to it. No error repeats `rest`, which may hold a secret."""
    parts = _PARTS.fullmatch(rest)
    if scheme not in EXTRAS or not parts or (parts["key"] and scheme != "s3"):
        raise RlckptError(
            f"cannot reach that {scheme}:// address",
            hint="give a folder, s3://[KEY:SECRET@]BUCKET/... or gs://BUCKET/...",
        )
    parameters = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
    known = _PARAMETERS[EXTRAS[scheme]]
    for name, value in parameters.items():
        if name not in known or not value or "@" in value:
            raise RlckptError(
                f"that {scheme}:// address has a parameter that is empty or not supported",
                hint=f"it takes {', '.join(known)}",
            )
    credentials = (unquote(parts["key"]), unquote(parts["secret"])) if parts["key"] else None
    access = Access(bool(parts["anonymous"]), credentials, tuple(sorted(parameters.items())))
    path = (parts["path"] or "").rstrip("/")
    # A plain address is taken literally, as the stores' own tools take it.
    is_plain = not (access.anonymous or credentials or parameters)
    return f"{scheme}://{parts['bucket']}{path if is_plain else unquote(path)}", access
