"""The server's configuration."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    api_key: str | None = field(repr=False)
    max_requests: int  # running or waiting
    max_upload_bytes: int
    max_total_upload_bytes: int  # of all running and waiting requests
    max_audio_seconds: float
    idle_timeout_seconds: float = 60  # closes a stalled request, or an idle live session if the server is full
