"""What differs between the clouds' credential libraries. Each is imported on first use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

from ...errors import ConfigurationError
from .settings import AZURE, BEDROCK, MANTLE, VERTEX, Cloud


@dataclass(frozen=True)
class Grant:
    """Credentials that are valid now."""

    secrets: tuple[str, ...] = field(repr=False)
    headers_for: Callable[[str, dict[str, str], bytes], dict[str, str]]
    """Takes a request's URL, headers and body, and returns the headers that authorise it."""


class Library(ABC):
    extra: ClassVar[str]
    module: ClassVar[str]
    """Importable only if the extra is installed."""
    identity: ClassVar[str]
    advice: ClassVar[str]
    secret_variables: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def __init__(self, cloud: Cloud) -> None:
        """Find the credentials. This can use the network."""

    @abstractmethod
    def grant(self) -> Grant:
        """Return the current credentials, refreshed if they are about to expire."""

    @staticmethod
    @abstractmethod
    def is_final(error: BaseException) -> bool:
        """Whether the error says that there are no credentials, or that they were refused."""

    @classmethod
    def require(cls, provider_name: str) -> None:
        try:
            import_module(cls.module)
        except ImportError:
            raise ConfigurationError(
                f'The provider "{provider_name}" needs the "{cls.extra}" extra: '
                f'pip install "django-agents-app[{cls.extra}]".'
            ) from None


class Entra(Library):
    extra, module, identity = "azure", "azure.identity", "Entra ID"
    advice = 'Give an "api_key", a managed identity, or AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_CLIENT_SECRET.'
    secret_variables = ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "IDENTITY_HEADER")

    def __init__(self, cloud: Cloud) -> None:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        # The run does the retrying, without holding a worker.
        credential = cloud.credentials() if cloud.credentials else DefaultAzureCredential(retry_total=0)
        self.token = get_bearer_token_provider(credential, "https://ai.azure.com/.default")

    def grant(self) -> Grant:
        token = self.token()
        return Grant((token,), lambda *request: {"Authorization": f"Bearer {token}"})

    @staticmethod
    def is_final(error: BaseException) -> bool:
        # The default chain raises the same error for no credentials as for an outage, so only a refusal is certain.
        # Entra ID numbers its refusals, and 90033 is its number for an outage.
        return "AADSTS" in str(error) and "AADSTS90033" not in str(error)


class AWS(Library):
    extra, module, identity = "bedrock", "botocore.session", "AWS"
    advice = 'Give an "api_key", a role, AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.'
    secret_variables = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN")

    def __init__(self, cloud: Cloud) -> None:
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        self.cloud = cloud
        self.credentials: Any = cloud.credentials() if cloud.credentials else Session().get_credentials()
        if self.credentials is None:
            raise NoCredentialsError

    def grant(self) -> Grant:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        keys = self.credentials.get_frozen_credentials()

        def sign(url: str, headers: dict[str, str], content: bytes) -> dict[str, str]:
            request = AWSRequest("POST", url, headers, content)
            # The two clouds are named as their services are in a signature.
            SigV4Auth(keys, self.cloud.name, self.cloud.region).add_auth(request)
            return dict(request.headers)

        return Grant((keys.secret_key, keys.token or ""), sign)

    @staticmethod
    def is_final(error: BaseException) -> bool:
        from botocore import exceptions as aws

        if isinstance(error, aws.ClientError):
            passing = error.response.get("Error", {}).get("Code") in ("Throttling", "IDPCommunicationError")
            return not passing and error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (400, 401, 403)
        missing = (aws.NoCredentialsError, aws.PartialCredentialsError, aws.ProfileNotFound, aws.InvalidConfigError)
        return isinstance(error, (*missing, aws.SSOError, aws.TokenRetrievalError))


class Google(Library):
    extra, module, identity = "vertex", "google.auth.transport.requests", "Google"
    advice = "Attach a service account, set GOOGLE_APPLICATION_CREDENTIALS, or log in with gcloud."

    def __init__(self, cloud: Cloud) -> None:
        import google.auth
        from google.auth.credentials import with_scopes_if_required

        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        found = cloud.credentials() if cloud.credentials else google.auth.default(scopes)[0]
        self.credentials = with_scopes_if_required(found, scopes)  # type: ignore[no-untyped-call]

    def grant(self) -> Grant:
        from google.auth.transport.requests import Request

        if not self.credentials.valid:
            self.credentials.refresh(Request())
        headers: dict[str, str] = {}
        self.credentials.apply(headers)  # It also names the project to bill, where the credentials have one.
        return Grant((self.credentials.token,), lambda *request: headers)

    @staticmethod
    def is_final(error: BaseException) -> bool:
        from google.auth.exceptions import GoogleAuthError, TransportError

        unreachable = isinstance(error, TransportError) or isinstance(error.__cause__, TransportError)
        return isinstance(error, GoogleAuthError) and not (unreachable or error.retryable)


LIBRARIES: dict[str, type[Library]] = {AZURE: Entra, BEDROCK: AWS, MANTLE: AWS, VERTEX: Google}
