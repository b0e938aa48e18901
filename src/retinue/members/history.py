"""How much of a long conversation a model is sent. The journal always keeps all of it."""

from dataclasses import dataclass

from retinue.core.errors import ConfigError
from retinue.core.limits import is_number
from retinue.models.choice import ModelChoice, as_model_choice

_LEAST = {"last": 0, "condense_at": 1, "result_limit": 1, "keep_results": 0}


@dataclass(frozen=True, kw_only=True)
class History:
    """Sends an agent's model less than the whole conversation. Give `last` or `condense_at`, and either of the others.

    Args:
        last: Send only this exchange and so many before it. An exchange is a user's message and all that follows it.
        condense_at: Once the conversation has so many tokens, send a summary in place of its older part.
        model: Writes the summaries. The default is the agent's own.
        result_limit: Send a preview in place of a tool result of more tokens than this.
        keep_results: Send a one-line stub in place of the tool results before the last so many.

    The model can read what a preview or a stub stands for, with the tool `read_result`.
    """

    last: int | None = None
    condense_at: int | None = None
    model: ModelChoice | None = None
    result_limit: int | None = None
    keep_results: int | None = None

    def __post_init__(self) -> None:
        given = {name: value for name in _LEAST if (value := getattr(self, name)) is not None}
        if not given or {"last", "condense_at"} <= given.keys() or (self.model and self.condense_at is None):
            raise ConfigError(
                "History takes either last=N, or condense_at=TOKENS with an optional model=. It also takes "
                "result_limit=TOKENS and keep_results=N."
            )
        for name, value in given.items():
            if not is_number(value, least=_LEAST[name]):
                raise ConfigError(f"History({name}=) takes a whole number of at least {_LEAST[name]}, not {value!r}.")
        as_model_choice(self.model, "History")
