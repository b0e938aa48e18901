"""Tools that a model's provider runs by itself, in the middle of a model call."""

from collections.abc import Iterable, Sequence

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.hooks import Hooks
from retinue.core.messages import ModelRequest, ProviderTool
from retinue.tools.base import Tool
from retinue.tools.toolset import Toolset


class _AtProvider(Toolset):
    """Offers no function. It asks for the provider's tool in each request."""

    def __init__(self, tool: ProviderTool) -> None:
        def ask_for_it(ctx: Context, request: ModelRequest) -> None:
            if all(other.name != tool.name for other in request.provider_tools):
                request.provider_tools = (*request.provider_tools, tool)

        self.name: str = tool.name
        self.hooks = [Hooks(before_model=ask_for_it)]

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        return ()


class WebSearch(_AtProvider):
    """Lets an agent's model search the web at its provider. The sources that it used are in `result.citations`.

    `allowed_domains` keeps the search to those sites. A provider that cannot do that fails the call.
    """

    def __init__(self, *, allowed_domains: Iterable[str] | None = None) -> None:
        listed = allowed_domains if isinstance(allowed_domains, Iterable) else ()
        domains = (listed,) if isinstance(listed, str) else tuple(listed)
        valid = domains and all(isinstance(domain, str) and domain and "://" not in domain for domain in domains)
        if allowed_domains is not None and not valid:  # an empty list must not come to mean every site
            raise ConfigError("WebSearch: allowed_domains must list one or more domains, such as ['python.org'].")
        super().__init__(ProviderTool("web_search", domains))


class CodeExecution(_AtProvider):
    """Lets an agent's model write code and run it in its provider's sandbox."""

    def __init__(self) -> None:
        super().__init__(ProviderTool("code_execution"))
