"""A client for each address, from the usual settings, and its failures as messages."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from configparser import Error as ConfigError
from configparser import RawConfigParser
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from tensorcli.core.errors import Error, Located, needing
from tensorcli.formats import urls

with needing("remote", "an address on a server"):
    from obstore import exceptions, store

# About ten seconds in all.
RETRYING: Any = {
    "max_retries": 8,
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=3), "base": 3},
}
# A transfer may take as long as it needs, while it moves.
PATIENCE: Any = {"timeout": timedelta(days=1), "read_timeout": timedelta(minutes=5)}
# With one of these, a client has keys or knows where to get them.
AWS_SIGNING = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_",
    "AWS_METADATA_ENDPOINT",
)
GOOGLE_SIGNING = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN", "GCE_METADATA_")
ADVICE = {
    "s3": "check AWS_ACCESS_KEY_ID or AWS_PROFILE; AWS_EC2_METADATA_DISABLED=false takes an instance's role",
    "gs": "check GOOGLE_APPLICATION_CREDENTIALS; GCE_METADATA_HOST takes an instance's account",
}


class Absent(Located):
    """There is no such object."""


class Unmet(Located):
    """An object is not the one that a write was to replace."""

    def __str__(self) -> str:
        return f"{self.args[0]}: was written by another command meanwhile; nothing is changed, so run this again"


class WholeOnly(Located):
    """The server ignores ranges."""


def locate(url: str) -> tuple[Any, str]:
    """A client, and the object's key in it."""
    scheme, user, host, path, query = urls.parts(url)
    if scheme in ADVICE:
        if user:
            raise Located(f"{url}: keys do not go in an address; {ADVICE[scheme]}")
        settings = (it for it in os.environ.items() if it[0].startswith(("AWS_", "GOOGLE_", "GCE_", "HOME")))
        return _bucket(scheme, host, frozenset(settings)), path
    root = f"{scheme}://{host}/"
    return _site(root + f"?{query}" * bool(query), user), unquote(path)


@lru_cache(16)
def _site(root: str, user: str) -> Any:
    login = {"authorization": f"Basic {b64encode(unquote(user).encode()).decode()}"} if user else {}
    options = PATIENCE | {"allow_http": root.startswith("http:"), "default_headers": login}
    return store.HTTPStore(root, client_options=options, retry_config=RETRYING)


@lru_cache(16)
def _bucket(scheme: str, name: str, settings: frozenset[tuple[str, str]]) -> Any:
    """Without keys, requests go unsigned. No instance's metadata service is asked unless a setting says so."""
    given = {key: value for key, value in settings if value}
    if scheme == "gs":
        has_login = os.path.exists(os.path.expanduser("~/.config/gcloud/application_default_credentials.json"))
        signs = has_login or any(key.startswith(GOOGLE_SIGNING) for key in given)
        config, endpoint = dict[str, Any](), given.get("GOOGLE_BASE_URL", "")
    else:
        config = _profile(given)
        is_instance = given.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
        signs = is_instance or "access_key_id" in config or any(key.startswith(AWS_SIGNING) for key in given)
        endpoints = (given.get(key) for key in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))
        endpoint = next(filter(None, endpoints), config.get("endpoint", ""))
    options = PATIENCE | ({"allow_http": True} if endpoint.startswith("http:") else {})
    kind: Any = store.GCSStore if scheme == "gs" else store.S3Store
    return kind(
        name, config=config | ({} if signs else {"skip_signature": True}), client_options=options, retry_config=RETRYING
    )


def _profile(given: dict[str, str]) -> dict[str, Any]:
    """What AWS's own files say, which obstore does not read. The environment goes before them."""
    name, files = given.get("AWS_PROFILE", "default"), RawConfigParser(strict=False)
    places = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
    try:
        files.read(os.path.expanduser(given.get(key, usual)) for key, usual in places.items())
    except ConfigError, UnicodeError:  # the message would quote a line
        raise Error("the AWS config or credentials file does not parse") from None
    own = {key: value for it in (f"profile {name}", name) if it in files for key, value in files[it].items()}
    has_keys = any(key.startswith(AWS_SIGNING) for key in given)
    if "AWS_PROFILE" in given and not has_keys and "aws_access_key_id" not in own:
        raise Error(f"the AWS profile {name} has no keys; `aws configure export-credentials --format env` gives some")
    keys = () if has_keys else ("access_key_id", "secret_access_key", "session_token")
    config = {key: own[f"aws_{key}"] for key in keys if f"aws_{key}" in own}
    for key, spelt, settings in (
        ("region", "region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
        ("endpoint", "endpoint_url", "AWS_ENDPOINT"),
    ):
        if spelt in own and not any(it.startswith(settings) for it in given):
            config[key] = own[spelt]
    return config


@contextmanager
def asking(url: str) -> Iterator[None]:
    """The library's messages quote whole URLs and replies, so only words that cannot be secret are taken from them."""
    try:
        yield
    except Located:
        raise
    except Error as error:
        raise Located(f"{url}: {error}") from None
    except (exceptions.BaseError, OSError, ValueError) as error:
        raise _explained(url, error) from None


def _explained(url: str, error: Exception) -> Located:
    text = str(error)
    code = found[1] if (found := re.search(r"<Code>([A-Za-z]+)</Code>", text)) else ""
    status = int(found[1]) if (found := re.search(r"status(?: code)?: ([3-5]\d\d)", text)) else 0
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError) or status == 404:
        return Located(f"{url}: no such bucket") if code == "NoSuchBucket" else Absent(f"{url}: no such object")
    if isinstance(error, exceptions.PreconditionError | exceptions.AlreadyExistsError):
        return Unmet(url)
    if "non-partial response" in text or "RangeNotSupported" in text or status == 416:
        return WholeOnly(f"{url}: the server does not give the part that is asked for")
    if status in (401, 403):
        advice = ADVICE.get(urls.parts(url)[0], "a signed address may have expired")
        return Located(f"{url}: access is denied ({code or status}); {advice}")
    if "redirect without" in text or code == "AuthorizationHeaderMalformed":
        return Located(f"{url}: the bucket is in another region; set AWS_REGION")
    if status in HTTPStatus:
        return Located(f"{url}: the server answers {status} {code or HTTPStatus(status).phrase}")
    causes = {
        "Connection ?refused": "the connection is refused",
        "dns error": "the host is not known",
        "certificate": "the server's certificate is not trusted",
        "timed ?out": "the server does not answer in time",
        "Content-Length Header missing": "the server does not say how long it is; download it first",
        "Content-Range|Requested .* got": "the server gives another part than the one that is asked for",
        "credential|token": "the credentials cannot be read or renewed",
        "InvalidPath|illegal character|empty path segment": "is no valid name for an object",
    }
    cause = next((cause for sign, cause in causes.items() if re.search(sign, text, re.IGNORECASE)), "")
    return Located(f"{url}: {cause or 'the transfer failed: the connection broke, or the reply made no sense'}")
