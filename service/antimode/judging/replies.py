"""What an endpoint answers, and what each way of failing means. No reason quotes a reply."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

import httpx
import msgspec

from antimode.events.tokens import Usage

FILTERED = "the judge's content filter blocked the request"
CUT_PROMPT = (
    "the judge's endpoint cut the evidence short; raise its context length "
    "(OLLAMA_CONTEXT_LENGTH for Ollama), or lower max_chars"
)
_NO_QUOTA = "the judge's account has no quota or credit left"
_FILTER_CODES = re.compile("content_?filter|content_?policy|responsibleai|invalid_prompt")
_QUOTA_CODES = re.compile("insufficient_(quota|credit|balance)|billing|budget_exceeded")
_UNSUPPORTED = r"support|unknown|unrecognized|not permitted|not allowed|deprecated"
_HINTS = {401: "; check key_env", 403: "; check key_env", 404: "; check url and model"}
_MOST_CHARS_A_TOKEN, _UNCOUNTED_CHARS = 8, 1000
_WORD = re.compile(r"[^\W\d_]+|\d{1,3}")
_SMALLEST_CONTEXT = 500
"""In tokens. A lower count of the prompt is a placeholder, since no model's context is so short."""
_USUAL_CONTEXTS = {2**power - spare for power in range(11, 18) for spare in (0, 1)}
_NO_SCHEMA = "response_format type is unavailable"
"""DeepSeek's words. The prompt asks for JSON too, so the schema can be left out."""
SCHEMA = "json_schema"
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class _Part(msgspec.Struct):
    type: str = "text"
    text: str | None = None


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    finish_reason: str | None = None
    error: Any = None


class _Details(msgspec.Struct):
    reasoning_tokens: _Tokens | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None
    total_tokens: _Tokens | None = None
    reasoning_tokens: _Tokens | None = None
    completion_tokens_details: _Details | None = None
    cache_read_input_tokens: _Tokens | None = None
    cost: Any = None
    cost_details: Any = None
    cost_in_usd_ticks: Any = None
    is_byok: Any = None


class Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    model: str | None = None
    usage: _Usage | None = None

    @property
    def text(self) -> str:
        content = self.choices[0].message.content
        if isinstance(content, list):
            return "".join(part.text or "" for part in content if part.type == "text")
        return content or ""

    @property
    def tokens(self) -> tuple[int, int] | None:
        """In and out. Some endpoints leave reasoning out of `completion_tokens`, and bill it."""
        usage = self.usage
        if not usage or not usage.prompt_tokens or usage.completion_tokens is None:
            return None
        visible, reasoning = usage.completion_tokens, self._reasoning_tokens
        apart = reasoning if reasoning > visible else 0
        by_total = (usage.total_tokens or 0) - usage.prompt_tokens
        billed, message = max(visible + apart, by_total), self.choices[0].message
        chars = len(f"{self.text}{message.reasoning or message.reasoning_content or ''}")
        # A count that is far too low for the reply's own words is no count.
        believable = chars <= _MOST_CHARS_A_TOKEN * billed + _UNCOUNTED_CHARS * bool(billed)
        return usage.prompt_tokens, billed if believable else billed + chars // 3

    @property
    def bill(self) -> float | None:
        """In US dollars, where a gateway states it."""
        usage = Usage()
        usage.add(msgspec.to_builtins(self.usage))
        return usage.bill

    def cut_prompt(self, request: dict[str, Any]) -> bool:
        """Ollama drops what does not fit its context, and only `prompt_tokens` shows it."""
        usage = self.usage or _Usage()
        counted = (usage.prompt_tokens or 0) + (usage.cache_read_input_tokens or 0)
        if counted < _SMALLEST_CONTEXT:
            return False
        sent = " ".join(message["content"] for message in request["messages"])
        # Tokenizers give a word at least one token, so this errs low.
        fewest = min(len(_WORD.findall(sent)), len(sent) // 4)
        # A small cut hides within that error, but leaves the context exactly full.
        return counted < fewest or (counted in _USUAL_CONTEXTS and len(sent.encode()) > 2 * counted)

    @property
    def _reasoning_tokens(self) -> int:
        usage = self.usage or _Usage()
        details = usage.completion_tokens_details or _Details()
        return details.reasoning_tokens or usage.reasoning_tokens or 0

    @property
    def cut_off_while_reasoning(self) -> bool:
        choice = self.choices[0]
        text = self.text.strip()
        reasoned = (
            not text or text.startswith(("<think>", "<reasoning>")) or self._reasoning_tokens > 0
        )
        return choice.finish_reason == "length" and reasoned

    @property
    def trouble(self) -> str | None:
        """Why it holds no verdict, where it says so itself."""
        choice = self.choices[0]
        if choice.finish_reason == "content_filter":
            return FILTERED
        if choice.message.refusal or choice.finish_reason == "refusal":
            return "the judge refused to answer"
        if choice.finish_reason == "length":
            return "the judge's answer was cut off at its token limit"
        return None


@dataclass
class AttemptError(Exception):
    reason: str
    """Stored and shown, so it quotes no URL, key or reply."""
    retry: bool = True
    billed: bool = True
    """The endpoint may have done the work."""
    retry_after: float = 0.0
    parameter: str | None = None
    """The one of the request's that the endpoint does not take."""


def completion_of(reply: httpx.Response, body: bytes, parameters: Collection[str]) -> Completion:
    """Raises AttemptError for an error, and ValueError for what is not a chat completion."""
    if not reply.is_success:
        raise _error_of(reply, reply.status_code, _error_in(body), parameters)
    found = msgspec.json.decode(body)
    if not (isinstance(found, dict) and (error := found.get("error"))):
        completion = msgspec.convert(found, Completion, strict=False)
        choice = completion.choices[0]
        if not (error := choice.error) and choice.finish_reason != "error":
            return completion
    # A gateway that has already sent its 200 puts the status into the body.
    error = error if isinstance(error, dict) else {"message": error}
    stated = re.fullmatch(r"[45]\d\d", str(error.get("code")))
    failure = _error_of(reply, int(stated[0]) if stated else 502, error, parameters)
    failure.billed |= bool(found.get("choices"))
    raise failure


def _error_of(
    reply: httpx.Response, status: int, error: dict[str, Any], parameters: Collection[str]
) -> AttemptError:
    codes = " ".join(str(error.get(key)) for key in ("code", "type", "innererror")).lower()
    # Only its start, since the rest may quote the request.
    said = str(error.get("message"))[:60].lower()
    if status == 402 or _QUOTA_CODES.search(codes) or "credit balance" in said:
        return AttemptError(_NO_QUOTA, retry=False, billed=False)
    if 400 <= status < 500 and _FILTER_CODES.search(codes):
        return AttemptError(FILTERED, retry=False, billed=False)
    if "context_length" in codes or re.search("context length|prompt is too long", said):
        reason = "the evidence is too long for the judge's model; lower max_chars"
        return AttemptError(reason, retry=False, billed=False)
    if _NO_SCHEMA in said:
        reason = "the judge does not take `response_format` as sent; change it under `parameters`"
        return AttemptError(reason, retry=False, billed=False, parameter=SCHEMA)
    if status in (400, 422) and (name := _refused_parameter(error, parameters)):
        reason = f"the judge does not take `{name}` as sent; change it under `parameters`"
        return AttemptError(reason, retry=False, billed=False, parameter=name)
    answered = "with an error inside a 200" if reply.is_success else status
    return AttemptError(
        f"the judge answered {answered}{_HINTS.get(status, '')}",
        retry=status in (408, 409, 429) or status >= 500,
        billed=status == httpx.codes.GATEWAY_TIMEOUT,
        retry_after=_retry_after(reply.headers.get("retry-after", "")),
    )


def _error_in(body: bytes) -> dict[str, Any]:
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {}
    found = found[0] if isinstance(found, list) and found else found
    found = found.get("error", found) if isinstance(found, dict) else found
    return found if isinstance(found, dict) else {"message": found}


def _refused_parameter(error: dict[str, Any], parameters: Collection[str]) -> str | None:
    names = [name for name in parameters if name not in ("model", "messages")]
    if error.get("param") in names:
        return str(error["param"])
    message = str(error.get("message") or error.get("detail"))
    named = re.search(_UNSUPPORTED, message, re.IGNORECASE) and re.findall(r"\w+", message)
    return next((word for word in named or () if word in names), None)


def _retry_after(asked: str) -> float:
    with suppress(ValueError, OverflowError):
        if asked.replace(".", "", 1).isdecimal():
            return float(asked)
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return 0.0
