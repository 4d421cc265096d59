"""Paged causal attention for vLLM, on torch's scaled_dot_product_attention."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends import cpu_attn


@dataclass(frozen=True)
class RequestGroup:
    """Requests with equally many new tokens, which share one attention call."""

    rows: torch.Tensor  # [request, new token]: its row in the batch
    slots: torch.Tensor  # [request, position]: its slot in the cache
    visible: torch.Tensor  # [request, 1, new token, position]


@dataclass(frozen=True)
class SdpaMetadata:
    groups: list[RequestGroup]
    new_slots: torch.Tensor


class SdpaMetadataBuilder(cpu_attn.CPUAttentionMetadataBuilder):
    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> SdpaMetadata:
        batch = common_attn_metadata
        new_tokens = batch.query_start_loc.diff()[: batch.num_reqs]
        groups = [self._group(batch, (new_tokens == n).nonzero()[:, 0], n) for n in new_tokens.unique().tolist()]
        return SdpaMetadata(groups, batch.slot_mapping[: batch.num_actual_tokens])

    def _group(self, batch: Any, requests: torch.Tensor, new_tokens: int) -> RequestGroup:
        lengths = batch.seq_lens[requests].long()[:, None]
        positions = torch.arange(int(lengths.max()))[None]
        # Shorter requests repeat their last slot. An unwritten one may hold NaN, which no mask hides.
        written = torch.minimum(positions, lengths - 1)
        blocks = batch.block_table_tensor[requests].long().gather(1, written // self.block_size)
        offsets = torch.arange(new_tokens)
        return RequestGroup(
            rows=batch.query_start_loc[requests, None].long() + offsets,
            slots=blocks * self.block_size + written % self.block_size,
            visible=(positions[:, None] <= (lengths - new_tokens + offsets)[:, :, None])[:, None],
        )


class SdpaAttention(cpu_attn.CPUAttentionBackendImpl):
    def forward(
        self,
        layer: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: SdpaMetadata | None,
        output: torch.Tensor,
        **_: Any,
    ) -> torch.Tensor:
        if attn_metadata is None:  # the warm-up pass
            return output.zero_()
        cache = kv_cache.view(-1, self.num_kv_heads, 2 * self.head_size)
        count = len(attn_metadata.new_slots)
        cache[attn_metadata.new_slots] = torch.cat([key[:count], value[:count]], dim=-1)
        for group in attn_metadata.groups:
            history = cache.index_select(0, group.slots.flatten()).unflatten(0, group.slots.shape)
            keys, values = history.transpose(1, 2).chunk(2, dim=-1)
            queries = query[group.rows].transpose(1, 2)
            attended = scaled_dot_product_attention(
                queries, keys, values, group.visible, scale=self.scale, enable_gqa=True
            )
            output[group.rows] = attended.transpose(1, 2)
        return output


class SdpaBackend(cpu_attn.CPUAttentionBackend):
    @staticmethod
    def get_supported_kernel_block_sizes() -> list[MultipleOf]:
        return [MultipleOf(1)]

    @staticmethod
    def get_impl_cls() -> type[SdpaAttention]:
        return SdpaAttention

    @staticmethod
    def get_builder_cls() -> type[SdpaMetadataBuilder]:
        return SdpaMetadataBuilder
