"""A workflow that uses its model as Trinity's `WorkflowWithRecording` does, which comes after 0.6."""

import openai
from trinity.common.workflows import Workflow


class RecordingWorkflow(Workflow):
    is_async = True

    async def run_async(self):
        self.model.set_api_key("1/2/3")
        async with openai.AsyncOpenAI(base_url=self.model.base_url, api_key="1/2/3") as client:
            messages = [{"role": "user", "content": self.task.task_desc}]
            reply = await client.chat.completions.create(model=self.model.model_name, messages=messages, temperature=2)
        reward = float("+" in reply.choices[0].message.content)
        await self.model.update_experience_reward_async(key="1/2/3", reward=reward, info=None, sample_ids=None)
        return {"score": reward}
