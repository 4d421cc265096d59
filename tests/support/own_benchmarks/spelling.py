"""A user's own workflow, which talks through the OpenAI client."""

from trinity.common.workflows import Workflow


class SpellingWorkflow(Workflow):
    def run(self):
        client, word = self.model.get_openai_client(), self.task.task_desc
        messages, right = [], 0
        for place, letter in (("first", word[0]), ("last", word[-1])):
            messages.append({"role": "user", "content": f"Give the {place} letter of {word}"})
            reply = client.chat.completions.create(model=client.model_path, messages=messages, max_tokens=4)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content or ""})
            right += messages[-1]["content"].strip().startswith(letter)
        turns = self.model.extract_experience_from_history()
        for step, turn in enumerate(turns):
            turn.reward, turn.eid.step = right / 2, step
        return turns
