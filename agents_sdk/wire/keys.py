"""The names of one namespace's Redis keys. README.md says what each holds."""

from urllib.parse import quote

from agents_sdk.wire import NAMESPACE_BYTES_MAX, checked_name


class Keys:
    """Scripts get `meta` as their one key and derive the rest, which share its hash tag."""

    def __init__(self, namespace: str) -> None:
        checked_name("namespace", namespace, NAMESPACE_BYTES_MAX)
        self.namespace = namespace
        self.prefix = f"watchdog:{{{quote(namespace, safe='')}}}:"
        self.meta = self.prefix + "meta"

    def __call__(self, *parts: str) -> str:
        return self.prefix + ":".join(parts)
