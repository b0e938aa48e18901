"""A model at Amazon Bedrock. botocore finds the credentials and signs each request."""

import asyncio
import os
import re
import threading
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import SplitResult

from msgspec.structs import replace

from retinue.core.errors import ConfigError, missing_extra
from retinue.models.address import find_key, find_url
from retinue.models.codecs.base import Codec
from retinue.models.faults import Fault
from retinue.models.hosted import HostedModel
from retinue.models.settings import Key, Options

if TYPE_CHECKING:
    from retinue.models.transport import Route

_SIGN_IN = "Sign in as you would for the AWS command line, or set AWS_BEARER_TOKEN_BEDROCK."
_FINDING = threading.Lock()


class Bedrock(HostedModel):
    """A model behind Amazon Bedrock's Converse API. `name` is a model id, an inference profile or an ARN.

    It signs in as the AWS command line does, with `profile` if you give one. `session` is a boto3 or botocore session
    to use instead. With an `api_key`, which is a Bedrock API key, it needs neither.
    """

    _usual_provider = "bedrock"
    _signs_requests = True

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        profile: str | None = None,
        session: object = None,
        **options: Unpack[Options],
    ) -> None:
        options["provider"] = self._usual_provider  # also at a private endpoint
        super().__init__(name, **options)
        if not isinstance(region, str | None) or not isinstance(profile, str | None):
            raise ConfigError("Bedrock: region and profile must be text.")
        if session is not None and (profile or not hasattr(session, "get_credentials")):
            raise ConfigError("Bedrock: session must be a boto3 or botocore session, and takes the place of profile.")
        self._given_region, self._profile, self._given_session = region, profile, session

    def _codec_class(self) -> type[Codec]:
        from retinue.models.codecs.converse import ConverseCodec

        return ConverseCodec

    @cached_property
    def _session(self) -> Any:
        variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        return self._given_session or _shared_session(self._profile, variables)

    @cached_property
    def _region(self) -> str:
        from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]

        arn, given = re.match(r"arn:[\w-]+:[\w-]+:([\w-]+):", self.name), self._given_session
        region = self._given_region or (arn and arn[1]) or (not given and os.environ.get("AWS_REGION"))
        try:
            if not region and hasattr(self._session, "region_name"):  # boto3's
                region = self._session.region_name
            elif not region:
                region = self._session.get_config_variable("region")
        except BotoCoreError as error:
            raise ConfigError(f"{self._label}: {error}") from None
        if not isinstance(region, str) or not re.fullmatch(r"[a-z0-9-]+", region):
            raise ConfigError(f"{self._label} needs a region, such as 'us-east-1'. Set AWS_REGION or pass region=.")
        return region

    @cached_property
    def _access(self) -> tuple[SplitResult, Key]:
        if not find_spec("botocore"):
            raise missing_extra("bedrock", "Amazon Bedrock")
        domain = "amazonaws.com.cn" if self._region.startswith("cn-") else "amazonaws.com"
        url = find_url(self._label, self._family, self._settings, f"https://bedrock-runtime.{self._region}.{domain}")
        settings = self._settings
        if settings.api_key is None and (self._profile or self._given_session):
            settings = replace(settings, api_key="")  # what the code names beats a key in the environment
        return url, find_key(self._label, self._family, settings, url)

    def _account(self) -> object:
        return id(self._session)

    async def _signed(self, headers: dict[str, str], route: "Route", body: bytes) -> dict[str, str]:
        if any(name.lower() == "authorization" for name in headers):
            return headers
        # A thread, because finding or refreshing credentials may run a program or call a server.
        return await asyncio.to_thread(self._sign, headers, route.url, body)

    def _sign(self, headers: dict[str, str], url: str, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

        try:
            with _FINDING:  # a session is not safe for threads, but the credentials that it keeps are
                credentials = self._session.get_credentials()
            if credentials is None:
                raise Fault("authentication", "there are no AWS credentials", advice=_SIGN_IN)
            frozen = credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            passing = isinstance(error, ConnectionError | HTTPClientError)
            raise Fault("authentication", f"cannot sign in to AWS: {error}", advice=_SIGN_IN, retry=passing) from None
        request = AWSRequest("POST", url, headers, body)
        SigV4Auth(frozen, "bedrock", self._region).add_auth(request)
        return dict(request.headers.items())


@lru_cache(maxsize=64)
def _shared_session(profile: str | None, variables: frozenset[tuple[str, str]]) -> Any:
    """One for all model objects, as a session keeps its credentials. It is made again if AWS's variables change."""
    from botocore.session import Session  # type: ignore[import-untyped]

    return Session(profile=profile)
