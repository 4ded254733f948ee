"""A checkpoint's files, from a folder or from the Hugging Face Hub."""

from pathlib import Path

from fbjax.errors import SettingsError, StorageError
from fbjax.storage.files import cause_of


def find_file(checkpoint: str, name: str, revision: str | None = None) -> Path:
    """A file on this disk. The hub is asked only for what is not yet in its cache."""
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise StorageError(f"The backbone's folder {checkpoint} has no {name}.")
        return folder / name

    import huggingface_hub as hub  # Slow to import, and a saved model does not need it.
    from huggingface_hub import errors

    unknown = f"{checkpoint} is neither a folder nor a public model on the Hugging Face Hub"
    try:
        cached = hub.try_to_load_from_cache(checkpoint, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hub.hf_hub_download(checkpoint, name, revision=revision))
    except errors.HFValidationError as error:
        raise SettingsError(f"{unknown}. Check --backbone.") from error
    except errors.RepositoryNotFoundError as error:
        raise SettingsError(f"{unknown}. For a private one, set HF_TOKEN.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise StorageError(f"{checkpoint} has no {name}, which fbjax needs.") from error
    except Exception as error:  # Each HTTP library below the hub's has errors of its own.
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise StorageError(
            f"Cannot download {checkpoint} ({cause_of(cause)}), and it is not cached. Check the "
            "name and the network, or use a folder that holds a copy."
        ) from error
