"""A server that answers GSM8K at once, and as a model does: no two replies are alike, and some are wrong or untidy.

Give it GSM8K's test.jsonl and a port.
"""

import json
import random
import re
import sys
from pathlib import Path

from aiohttp import web

SHARE_RIGHT, SHARE_UNTAGGED = 0.65, 0.05
OPENINGS = ("Let me work this out.", "We go step by step.", "First, the facts.", "Okay.", "Here is my reasoning.")
SPELLINGS = ("{}", "{}", "{}", "{}", "{}", " {} ", " {} ", "${}", "{}.00", "The answer is {}.", r"\boxed{{{}}}")


def reply_to(solution, chance):
    steps, _, answer = re.sub("<<.*?>>", "", solution).partition("\n#### ")
    number = int(answer.replace(",", ""))
    if chance.random() > SHARE_RIGHT:
        number = chance.choice([number * chance.randint(2, 9), number + chance.randint(1, 50 + abs(number))])
    thinking = (
        f"{chance.choice(OPENINGS)}\n{steps}\nI checked this in {chance.randrange(10**6)} ways, and got {number}."
    )
    if chance.random() < SHARE_UNTAGGED:
        return f"{thinking}\n#### {number}"
    return f"<think>{thinking}</think>\n<answer>{chance.choice(SPELLINGS).format(number)}</answer>"


def serve(tasks, port):
    solutions = {row["question"]: row["answer"] for row in map(json.loads, tasks.read_text().splitlines())}
    chance = random.Random(0)

    async def chat(request):
        asked = next(each["content"] for each in (await request.json())["messages"] if each["role"] == "user")
        question = asked.removeprefix("Question: ").removesuffix("\nAnswer:")  # as lm-evaluation-harness words it
        text = reply_to(solutions[question], chance)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": len(asked) // 4, "completion_tokens": len(text) // 4}
        usage["total_tokens"] = sum(usage.values())
        about = {"id": "chatcmpl-0", "object": "chat.completion", "created": 0, "model": "m"}
        return web.json_response(about | {"choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, host="127.0.0.1", port=port, print=None)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
