"""A checkpoint's files, from a folder or from the Hugging Face Hub."""

from pathlib import Path

from fbjax.storage.files import cause_of
from fbjax.system.errors import SettingsError, StorageError

MOBILENET = "timm/mobilenetv3_large_100.ra_in1k"
# So that the defaults, and the figures measured with them, stay if their makers change them.
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    MOBILENET: "96f46a1c52932f27492dff66c72378eb99b443a7",
}


def find_file(checkpoint: str, name: str, revision: str | None = None) -> Path:
    """A file on this disk. The hub is asked only for what is not yet in its cache."""
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise StorageError(f"The backbone's folder {checkpoint} has no {name}.")
        return folder / name

    import huggingface_hub as hub  # Slow to import, and a saved model does not need it.
    from huggingface_hub import constants, errors

    # Or it would report other installed software. Its variable is read only on the first import.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    revision = revision or PINNED.get(checkpoint)
    unknown = f"{checkpoint} is neither a folder nor a public model on the Hugging Face Hub"
    try:
        cached = hub.try_to_load_from_cache(checkpoint, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hub.hf_hub_download(checkpoint, name, revision=revision))
    except errors.HFValidationError as error:
        raise SettingsError(f"{unknown}. Check --backbone.") from error
    except errors.GatedRepoError as error:
        raise SettingsError(
            f"{checkpoint} is gated. Ask for access on its page on the Hugging Face Hub, and then "
            "set HF_TOKEN to a token of that account."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise StorageError(
            f"The hub no longer has revision {revision} of {checkpoint}. Use a folder that holds a "
            "copy."
        ) from error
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
