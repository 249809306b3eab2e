"""Lua scripts kept as package data."""

import hashlib
import pkgutil


class Script:
    def __init__(self, package: str, *files: str) -> None:
        self.source = b"\n".join(pkgutil.get_data(package, file) or b"" for file in files).decode()
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


BEAT = Script("agents_sdk.wire", "beat.lua")
UPLOAD = Script("agents_sdk.wire", "upload.lua")
ENDED = Script("agents_sdk.wire", "ended.lua")
