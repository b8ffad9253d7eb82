"""Holds a server to what the official openai package expects: openai_client.py URL KEY."""

import sys

import openai
from openai.types.chat import ChatCompletionMessageParam

MESSAGES: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Hello"}]
WHOLE = {"ignore_eos": True}


def check_completions(client: openai.OpenAI, model: str) -> None:
    prompts = ["One", "the other"]
    whole = client.completions.create(model=model, prompt=prompts, max_tokens=8, temperature=0, extra_body=WHOLE)
    assert whole.usage and whole.usage.completion_tokens == 16, whole
    assert [choice.finish_reason for choice in whole.choices] == ["length", "length"], whole

    texts = ["", ""]
    for chunk in client.completions.create(
        model=model, prompt=prompts, max_tokens=8, temperature=0, stream=True, extra_body=WHOLE
    ):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert all(texts) and texts == [choice.text for choice in whole.choices], texts

    scores = client.completions.create(model=model, prompt=[5, 6], max_tokens=3, logprobs=2, extra_body=WHOLE)
    logprobs = scores.choices[0].logprobs
    assert logprobs and len(logprobs.token_logprobs or []) == 3, scores


def check_chat(client: openai.OpenAI, model: str) -> None:
    chat = client.chat.completions
    whole = chat.create(
        model=model, messages=MESSAGES, max_completion_tokens=8, seed=1, logprobs=True, top_logprobs=2, extra_body=WHOLE
    )
    logprobs = whole.choices[0].logprobs
    assert logprobs and [len(token.top_logprobs) for token in logprobs.content or []] == [2] * 8, whole

    # This helper refuses to return a reply that was cut short, so its running snapshot is read.
    with chat.stream(
        model=model,
        messages=MESSAGES,
        max_completion_tokens=8,
        seed=1,
        stream_options={"include_usage": True},
        extra_body=WHOLE,
    ) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot
    assert streamed.choices[0].message.role == "assistant", streamed
    assert streamed.choices[0].message.content == whole.choices[0].message.content, streamed
    assert streamed.usage and streamed.usage.completion_tokens == 8, streamed


def check_errors(client: openai.OpenAI, model: str) -> None:
    try:
        client.chat.completions.create(model=model, messages=MESSAGES, response_format={"type": "json_object"})
        raise AssertionError("a grammar was accepted")
    except openai.BadRequestError as error:
        assert "response_format is not supported" in error.message, error
    try:
        client.with_options(api_key="wrong").models.list()
        raise AssertionError("a wrong key was accepted")
    except openai.AuthenticationError:
        pass


def main(url: str, key: str) -> None:
    client = openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0, timeout=60)
    model = client.models.list().data[0].id
    assert client.models.retrieve(model).id == model
    check_completions(client, model)
    check_chat(client, model)
    check_errors(client, model)


if __name__ == "__main__":
    main(*sys.argv[1:])
