"""The client of the REST API. Import `Client` from `tunery`."""

from typing import Self

from tunery.client import login
from tunery.client.accounts import Credentials, Keys, Members, Org, Webhooks
from tunery.client.assets import Datasets, Models
from tunery.client.deployments import Deployments
from tunery.client.jobs import Jobs
from tunery.client.transport import Transport
from tunery.client.workflows import Workflows
from tunery.specs.service.accounts import Identity
from tunery.specs.service.jobs import ActionDescription, Pool


class Client:
    """A tunery server. With no arguments, the one in TUNERY_URL and TUNERY_API_KEY, or of `tunery login`.

    `org` is only for a sign-in token, which does not say the organisation.
    A call that is safe to repeat is repeated through an outage, for up to `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        org: str | None = None,
        patience: float = 600,
    ) -> None:
        found = login.resolve(url, api_key, org)
        self.url = found.url
        self._transport = transport = Transport(found, patience)
        self.jobs, self.datasets, self.models = Jobs(transport), Datasets(transport), Models(transport)
        self.org, self.members, self.keys = Org(transport), Members(transport), Keys(transport)
        self.credentials, self.webhooks = Credentials(transport), Webhooks(transport)
        self.deployments, self.workflows = Deployments(transport), Workflows(transport)

    def me(self) -> Identity:
        return Identity(**self._transport.call("GET", "me"))

    def spec(self, action: str, *, task: str | None = None) -> dict[str, object]:
        """An action's `defaults` and its JSON `schema`, as this server has them."""
        found = self._transport.call("GET", "specs", action, query={"task": task})
        return ActionDescription(**found).model_dump(by_alias=True)

    def pools(self) -> list[Pool]:
        """The kinds of node that jobs and deployments can name. None, unless the server has a cluster."""
        return [Pool(**one) for one in self._transport.call("GET", "pools")["data"]]

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
