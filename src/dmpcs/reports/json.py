"""Reports as JSON."""

import json
from dataclasses import asdict
from typing import Any


def encode_json(report: dict[str, Any]) -> bytes:
    """Encode `report` as strict JSON (no NaN or infinity), with dataclasses as objects."""
    return (json.dumps(report, indent=2, allow_nan=False, default=asdict) + "\n").encode()
