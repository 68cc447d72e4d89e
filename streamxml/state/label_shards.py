"""Check that some saved engines are the whole of one model, and have them answer as one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamxml.engine.engine import Engine
from streamxml.engine.merged import MergedEngine
from streamxml.errors import StateError
from streamxml.labels.shard import LabelShard
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.store import Store

_SHOWN_CHARS = 200
_MISSING_SHOWN = 8


class Part(NamedTuple):
    """What one `--state` holds."""

    name: str
    engine: Engine
    checkpoint: Checkpoint


def load_frozen(folders: Sequence[Path]) -> tuple[Engine | MergedEngine, Checkpoint]:
    """Return the model in one state folder, or in one for each label shard."""
    parts = []
    for folder in folders:
        engine, snapshot = Store(folder).load(frozen=True)
        parts.append(Part(str(folder), engine, snapshot.checkpoint))
    return as_one(parts), parts[0].checkpoint


def as_one(parts: Sequence[Part]) -> Engine | MergedEngine:
    """Return a whole engine as it is, and label shards merged. Raise StateError for others."""
    if len(parts) == 1 and parts[0].engine.settings.label_shard is None:
        return parts[0].engine
    by_shard = _by_shard(parts)
    _check_complete(by_shard)
    first, *others = ordered = [by_shard[shard] for shard in sorted(by_shard)]
    for other in others:
        _check_alike(first, other)
    return MergedEngine([part.engine for part in ordered])


def _by_shard(parts: Sequence[Part]) -> dict[LabelShard, Part]:
    by_shard: dict[LabelShard, Part] = {}
    for part in parts:
        shard = part.engine.settings.label_shard
        if shard is None:
            raise StateError(
                f"{part.name} holds a whole model: several --state are for the shards of one, "
                "made with --label-shard"
            )
        for known, other in by_shard.items():
            if known.count != shard.count:
                raise StateError(
                    f"the label shards do not match: {other.name} is {known}, "
                    f"and {part.name} is {shard}"
                )
        if shard in by_shard:
            raise StateError(f"{by_shard[shard].name} and {part.name} are both label shard {shard}")
        by_shard[shard] = part
    return by_shard


def _check_complete(by_shard: dict[LabelShard, Part]) -> None:
    count = next(iter(by_shard)).count
    missing = sorted({LabelShard(index, count) for index in range(count)} - set(by_shard))
    if missing:
        names = [f"{x} (also called {count}/{count})" if x.index == 0 else str(x) for x in missing]
        listed = ", ".join(names[:_MISSING_SHOWN]) + ", ..." * (len(names) > _MISSING_SHOWN)
        raise StateError(
            f"the set of label shards is incomplete, without {listed}: "
            f"give --state once for each of the {count}"
        )


def _check_alike(first: Part, other: Part) -> None:
    expected = _shared_traits(first)
    for trait, value in _shared_traits(other).items():
        if value != expected.get(trait):
            raise StateError(
                f"the label shards do not match in {trait}: {first.name} has "
                f"{_shown(expected.get(trait))}, and {other.name} has {_shown(value)}"
            )


def _shared_traits(part: Part) -> dict[str, Any]:
    """Return what all shards of one model have in common. Memory and held items are their own."""
    settings, checkpoint = part.engine.settings, part.checkpoint
    origin = checkpoint.origin
    topics = sorted(name for name, kind in origin.topics.items() if kind in ("EVENTS", "FEEDBACK"))
    traits: dict[str, Any] = {
        "--model": part.engine.first_report.published.name,
        "--source": settings.model.sources,
        "--set": settings.model.options,
        "--seed": settings.model.seed,
        "--encoder": settings.encoder,
        "--tenant-field": settings.tenant_field,
        "--hierarchy": settings.hierarchy,
        "--top-k": settings.top_k,
        "--threshold": settings.threshold,
        "--suggestions": settings.suggestions,
        "their topics": topics,
    }
    mapping = checkpoint.mapping_for([*topics, *checkpoint.mappings], None)
    traits["their fields"] = [*mapping.paths, mapping.vector, mapping.label_separator]
    # On topics each saves at its own time, so one is ahead of another. An export, which alone has
    # no times of labels, does not say what it was read from.
    if topics or checkpoint.label_times is None:
        return traits
    read = [checkpoint.positions[name] for name in origin.files if name in checkpoint.positions]
    return traits | {
        "the events learned": part.engine.learned,
        "their files' lengths and checksums": sorted((x.offset, x.identity) for x in read),
        "their label commands": checkpoint.commands,
    }


def _shown(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."
