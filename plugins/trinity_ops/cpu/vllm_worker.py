"""vLLM's CPU worker, able to sample with a seed."""

from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker


class SeededCpuWorker(CPUWorker):
    def sample_tokens(self, *args: Any, **kwargs: Any) -> Any:
        """A prompt that is only partly read gets a token sampled too, and thrown away.

        vLLM then rewinds the request's generator, which works only on CUDA. So keep that generator out of the step.
        """
        batch = self.model_runner.input_batch
        unfinished = self.model_runner.discard_request_mask.np[: batch.num_reqs].nonzero()[0].tolist()
        held = {index: batch.generators.pop(index) for index in unfinished if index in batch.generators}
        try:
            return super().sample_tokens(*args, **kwargs)
        finally:
            batch.generators.update(held)
