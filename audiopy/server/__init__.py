"""An OpenAI-compatible HTTP server, and its web page."""

from audiopy.server.models import Catalog, load_served_model
from audiopy.server.runner import create_listener, serve_catalog
from audiopy.server.settings import Settings

__all__ = ["Catalog", "Settings", "create_listener", "load_served_model", "serve_catalog"]
