"""The teacher's chat client, with its replies cached on disk."""

from contextlib import suppress

from ...core.hashing import compute_hash
from ...core.io import get_cache_directory
from ...inference.clients.base import CachedChatClient
from ...inference.clients.factory import ChatClientFactory
from ...models.pretrained import PretrainedModelRef, get_chat_identity
from ...recipes.model import DEFAULT_MAX_TOKENS, ChatModelConfig


def create_teacher_client(client_factory: ChatClientFactory, config: ChatModelConfig) -> CachedChatClient:
    """Return a client for `config` whose cache is specific to the weights, if the model is loaded here."""
    if not config.url:
        _migrate_cached_replies(config)
        # The default limit of version 0.1, which is part of the key.
        _migrate_cached_replies(config.copy_with_default_limit(DEFAULT_MAX_TOKENS))
    return client_factory.create_cached_client(client_factory.create_chat_client(config), get_chat_identity(config))


def _migrate_cached_replies(config: ChatModelConfig) -> None:
    """Rename a cache file that version 0.1 keyed by the model's name, unless the model was modified after it."""
    identities = config.get_identity(), get_chat_identity(config)
    old_path, new_path = (
        get_cache_directory() / "replies" / f"{compute_hash((identity,))}.jsonl" for identity in identities
    )
    model_mtime = max(path.stat().st_mtime for path in PretrainedModelRef.resolve_name(config.model).list_files())
    with suppress(FileNotFoundError):
        if model_mtime <= old_path.stat().st_mtime and not new_path.exists():
            old_path.rename(new_path)
